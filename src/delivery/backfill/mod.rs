//! Loading files into an index.
