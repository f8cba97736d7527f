//! Reading an index as series and labels.

pub(super) mod labels;
pub(super) mod select;
