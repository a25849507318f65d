//! Running scripts as Redis does, on Lua 5.1. One interpreter serves all the nodes and runs of a
//! thread, which is sound because scripts cannot set globals.

use std::{cell::RefCell, mem::take, rc::Rc};

use mlua::{Error, Function, Lua, LuaOptions, LuaString, Result, StdLib, Value, Variadic};

use super::{Data, Reply, packing};

const NO_NEW_GLOBALS: &str = "
    local function refuse(_, name) error('no such global: ' .. name) end
    setmetatable(_G, { __index = refuse, __newindex = refuse })";

thread_local! {
    static LUA: Lua = interpreter().expect("Lua starts");
    static COMPILED: RefCell<Vec<Rc<Script>>> = const { RefCell::new(Vec::new()) };
}

/// Some text of a script, and what to put in its place.
pub(in crate::simulation) type Patch = (&'static str, &'static str);

pub(super) struct Script {
    /// The SHA-1 of the source as it was sent.
    pub(super) hash: String,
    pub(super) is_patched: bool,
    source: Vec<u8>,
    patch: Option<Patch>,
    function: Function,
}

impl Script {
    pub(super) fn load(source: &[u8], patch: Option<Patch>) -> Rc<Self> {
        COMPILED.with_borrow_mut(|compiled| {
            let known = compiled.iter().find(|old| old.patch == patch && old.source == source);
            known.cloned().unwrap_or_else(|| {
                let script = Rc::new(Self::compile(source, patch));
                compiled.push(script.clone());
                script
            })
        })
    }

    fn compile(source: &[u8], patch: Option<Patch>) -> Self {
        let text = str::from_utf8(source).expect("a script is text");
        let patched = patch.map_or(text.to_owned(), |(old, new)| text.replace(old, new));
        Self {
            hash: redis::Script::new(text).get_hash().to_owned(),
            is_patched: patched != text,
            source: source.to_vec(),
            patch,
            function: LUA.with(|lua| lua.load(patched).into_function()).expect("it compiles"),
        }
    }

    pub(super) fn run(&self, data: &mut Data, keys: &[&[u8]], arguments: &[&[u8]]) -> Reply {
        LUA.with(|lua| {
            *lent(lua) = take(data);
            let result = set_list(lua, "KEYS", keys)
                .and_then(|()| set_list(lua, "ARGV", arguments))
                .and_then(|()| from_lua(self.function.call(())?));
            *data = take(&mut lent(lua));
            result.unwrap_or_else(|error| Reply::Error(format!("ERR {error}")))
        })
    }
}

/// The data of the node whose script is running.
fn lent(lua: &Lua) -> mlua::AppDataRefMut<'_, Data> {
    lua.app_data_mut().expect("set when the interpreter starts")
}

fn interpreter() -> Result<Lua> {
    // A script's `pcall` must not swallow the panic that says what the stand-in lacks.
    let options = LuaOptions::new().catch_rust_panics(false);
    let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, options)?;
    lua.set_app_data(Data::default());

    let call = lua.create_function(|lua, words| match command(lua, &words) {
        Reply::Error(text) => Err(Error::runtime(text)),
        reply => to_lua(lua, reply),
    })?;
    let pcall = lua.create_function(|lua, words| to_lua(lua, command(lua, &words)))?;
    lua.globals().set("redis", lua.create_table_from([("call", call), ("pcall", pcall)])?)?;

    let pack = ("pack", lua.create_function(packing::pack)?);
    let unpack = ("unpack", lua.create_function(packing::unpack)?);
    lua.globals().set("struct", lua.create_table_from([pack, unpack])?)?;
    lua.load(NO_NEW_GLOBALS).exec()?;
    Ok(lua)
}

fn command(lua: &Lua, words: &Variadic<LuaString>) -> Reply {
    let words: Vec<_> = words.iter().map(LuaString::as_bytes).collect();
    lent(lua).execute(&words.iter().map(|word| &**word).collect::<Vec<_>>())
}

fn set_list(lua: &Lua, global: &str, words: &[&[u8]]) -> Result<()> {
    let list = lua.create_sequence_from(words.iter().map(LuaString::wrap))?;
    lua.globals().raw_set(global, list)
}

fn to_lua(lua: &Lua, reply: Reply) -> Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Integer(number),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Error(text) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Array(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item));
            Value::Table(lua.create_sequence_from(items.collect::<Result<Vec<_>>>()?)?)
        }
        Reply::Map(_) | Reply::Push(_) => unreachable!("no command that a script may call"),
    })
}

fn from_lua(value: Value) -> Result<Reply> {
    Ok(match value {
        Value::Nil | Value::Boolean(false) => Reply::Nil,
        Value::Integer(number) => Reply::Integer(number),
        Value::String(text) => Reply::bulk(&*text.as_bytes()),
        Value::Table(list) => {
            Reply::Array(list.sequence_values().map(|item| from_lua(item?)).collect::<Result<_>>()?)
        }
        other => panic!("the stand-in cannot reply with {other:?}"),
    })
}
