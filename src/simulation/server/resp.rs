//! The server's side of RESP3.

use std::io::Write;

#[derive(Clone, Debug)]
pub(in crate::simulation) enum Reply {
    Nil,
    Integer(i64),
    Bulk(Vec<u8>),
    Error(String),
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    Push(Vec<Reply>),
}

impl Reply {
    pub(super) fn bulk(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bulk(bytes.into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    pub(in crate::simulation) fn encode(&self, out: &mut Vec<u8>) {
        let mut head = |kind: char, number: i64| write!(out, "{kind}{number}\r\n").unwrap();
        match self {
            Self::Nil => out.extend(b"_\r\n"),
            Self::Integer(number) => head(':', *number),
            Self::Bulk(bytes) => {
                head('$', bytes.len() as i64);
                out.extend(bytes);
                out.extend(b"\r\n");
            }
            Self::Error(text) => write!(out, "-{}\r\n", text.replace('\n', " ")).unwrap(),
            Self::Array(items) | Self::Push(items) => {
                head(if matches!(self, Self::Push(_)) { '>' } else { '*' }, items.len() as i64);
                items.iter().for_each(|item| item.encode(out));
            }
            Self::Map(pairs) => {
                head('%', pairs.len() as i64);
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|x| x.encode(out));
            }
        }
    }
}

/// Takes the first command off `input`, unless it has not all arrived.
pub(in crate::simulation) fn take_command<'a>(input: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let mut rest = *input;
    let words = (0..take_size(&mut rest)?).map(|_| {
        let size = take_size(&mut rest)?;
        Some(&rest.split_off(..size + 2)?[..size])
    });
    let words = words.collect::<Option<_>>()?;
    *input = rest;
    Some(words)
}

fn take_size(input: &mut &[u8]) -> Option<usize> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some(number(&input.split_off(..=end)?[1..end - 1]))
}

pub(super) fn number(digits: &[u8]) -> usize {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).expect("a number")
}
