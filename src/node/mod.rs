//! One Redis node.

#[allow(dead_code)]
pub(crate) mod dial;
