//! Columns as bytes, whatever their Arrow encoding, and the numbering of rows that are equal.

pub mod bytes;
pub mod cells;
mod coded;
pub mod column;
pub mod distinct;
pub mod expand;
mod group;
mod join;
mod keys;
mod known;
mod short;
pub(crate) mod slots;
#[cfg(test)]
mod tests;

pub use coded::{Coded, NULL};
pub use group::Series;
