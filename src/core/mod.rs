//! What every other module needs: errors, a running call, tables, Arrow types and times.

pub mod error;
pub mod executor;
pub mod fault;
pub mod given;
pub mod job;
pub mod table;
pub mod time;
pub mod types;
pub mod words;
