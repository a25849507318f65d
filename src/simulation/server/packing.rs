//! Redis's `struct` library for Lua, as far as the scripts use it: little-endian and unaligned.

use mlua::{Error, Lua, LuaString, MultiValue, Result, Value};

#[derive(Clone, Copy)]
enum Item {
    Unsigned(usize),
    Short,
    Double,
    /// A string whose length is the number before it.
    Text,
}

fn items(format: &[u8]) -> impl Iterator<Item = Item> {
    let mut rest = format.strip_prefix(b"<").expect("a little-endian format");
    std::iter::from_fn(move || {
        let item;
        (item, rest) = match rest {
            [] => return None,
            [b'B', rest @ ..] => (Item::Unsigned(1), rest),
            [b'H', rest @ ..] => (Item::Unsigned(2), rest),
            [b'h', rest @ ..] => (Item::Short, rest),
            [b'I', b'4', rest @ ..] => (Item::Unsigned(4), rest),
            [b'd', rest @ ..] => (Item::Double, rest),
            [b'c', b'0', rest @ ..] => (Item::Text, rest),
            _ => panic!("the stand-in for `struct` lacks the format {}", rest.escape_ascii()),
        };
        Some(item)
    })
}

pub(super) fn pack(lua: &Lua, (format, values): (LuaString, MultiValue)) -> Result<LuaString> {
    let (mut out, mut values) = (Vec::with_capacity(128), values.into_iter());
    for item in items(&format.as_bytes()) {
        let value = values.next().unwrap_or(Value::Nil);
        match item {
            Item::Unsigned(size) => {
                out.extend(&(lua.unpack::<f64>(value)? as i64).to_le_bytes()[..size]);
            }
            Item::Short => out.extend((lua.unpack::<f64>(value)? as i16).to_le_bytes()),
            Item::Double => out.extend(lua.unpack::<f64>(value)?.to_le_bytes()),
            Item::Text => out.extend(&*lua.unpack::<LuaString>(value)?.as_bytes()),
        }
    }
    lua.create_string(out)
}

pub(super) fn unpack(
    lua: &Lua,
    (format, data, start): (LuaString, LuaString, Option<usize>),
) -> Result<MultiValue> {
    let (data, mut at) = (data.as_bytes(), start.unwrap_or(1) - 1);
    let mut take = |size: usize| {
        at += size;
        data.get(at - size..at).ok_or_else(|| Error::runtime("data string too short"))
    };
    let mut values = MultiValue::with_capacity(20);
    for item in items(&format.as_bytes()) {
        let value = match item {
            Item::Unsigned(size) => {
                let bytes = take(size)?.iter().rev();
                Value::Number(bytes.fold(0.0, |number, &byte| number * 256.0 + f64::from(byte)))
            }
            Item::Short => Value::Number(i16::from_le_bytes(take(2)?.try_into().unwrap()).into()),
            Item::Double => Value::Number(f64::from_le_bytes(take(8)?.try_into().unwrap())),
            Item::Text => {
                let size: f64 = lua.unpack(values.pop_back().unwrap_or(Value::Nil))?;
                Value::String(lua.create_string(take(size as usize)?)?)
            }
        };
        values.push_back(value);
    }
    values.push_back(Value::Number(at as f64 + 1.0));
    Ok(values)
}
