//! Comparing and searching sort schemas.
