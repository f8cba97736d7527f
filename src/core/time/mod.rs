//! Units of time, and the one parser of times and of durations.

mod bound;
mod duration;
mod epoch;
mod given;
mod unit;
mod written;

pub use bound::{Time, relative_nanos, time_text};
pub use duration::{duration_text, parse_duration};
pub use epoch::epoch_nanos;
pub use given::Seconds;
pub use unit::TimeUnit;
pub use written::{DateOrder, Times};
