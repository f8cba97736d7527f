//! Columns as bytes, whatever their Arrow encoding, and the numbering of rows that are equal.

pub mod cells;
mod coded;
pub mod column;
pub mod expand;
mod group;

pub use coded::{Coded, NULL};
pub use group::Series;
