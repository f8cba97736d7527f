//! Getting rows to their destinations: backfill, fan-out and remote write.

pub mod backfill;
pub mod fanout;
pub mod remote_write;
