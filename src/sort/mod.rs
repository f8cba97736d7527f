//! The permutation that sorts a table.
