//! Pruned reads.
