//! An index of splits.
