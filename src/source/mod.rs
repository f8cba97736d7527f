//! Input formats.

pub mod remote;
