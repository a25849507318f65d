//! Pure decisions. Nothing here does I/O, reads a clock or draws a random number.

pub(crate) mod token;
