//! Dates, times and durations as text. Fractions have the width of their unit, so that a reader can
//! infer one format for a column.

use std::fmt::Write;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::DateTimePrinter;

use crate::Result;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
/// For each unit, from seconds to nanoseconds.
const OF_DAY: [&str; 4] = ["%T", "%T%.3f", "%T%.6f", "%T%.9f"];
const ZONED: [&str; 4] = ["%F %T%z", "%F %T%.3f%z", "%F %T%.6f%z", "%F %T%.9f%z"];

pub struct TimePrinter<'a> {
    ticks: Int64Array,
    /// For timestamps without a zone or in UTC, which jiff prints several times faster than Arrow:
    /// the nanoseconds of a tick, and what ends the text.
    quick: Option<(DateTimePrinter, i128, &'static str)>,
    /// None where ticks are the text.
    general: Option<ArrayFormatter<'a>>,
}

impl<'a> TimePrinter<'a> {
    pub fn new(array: &'a dyn Array, is_json: bool) -> Result<Self> {
        let data_type = array.data_type();
        let thousands: u8 = match data_type {
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 1,
                    TimeUnit::Microsecond => 2,
                    TimeUnit::Nanosecond => 3,
                }
            }
            _ => 0,
        };
        let (mut options, mut printer) = (
            FormatOptions::new().with_display_error(false),
            DateTimePrinter::new().precision(Some(3 * thousands)),
        );
        if !is_json {
            printer = printer.separator(b' ');
            options = options
                .with_datetime_format(Some("%F"))
                .with_time_format(Some(OF_DAY[usize::from(thousands)]))
                .with_timestamp_tz_format(Some(ZONED[usize::from(thousands)]));
        }
        let ending = match data_type {
            DataType::Timestamp(_, None) => Some(""),
            DataType::Timestamp(_, Some(zone)) if &**zone == "UTC" => Some("Z"),
            _ => None,
        };
        let integers = match data_type.primitive_width() {
            Some(4) => cast(&cast(array, &DataType::Int32)?, &DataType::Int64)?,
            _ => cast(array, &DataType::Int64)?,
        };
        let has_text = is_json || !matches!(data_type, DataType::Duration(_));
        Ok(Self {
            ticks: integers.as_primitive::<Int64Type>().clone(),
            quick: ending.map(|ending| (printer, 1000_i128.pow(u32::from(3 - thousands)), ending)),
            general: has_text
                .then(|| ArrayFormatter::try_new(array, &options))
                .transpose()?,
        })
    }

    /// A value beyond the calendar, such as DuckDB's infinity, is printed as its ticks.
    pub fn print(&self, row: usize, out: &mut String) {
        let (ticks, start) = (self.ticks.value(row), out.len());
        let printed = self
            .print_quickly(ticks, out)
            .or_else(|| self.general.as_ref()?.value(row).write(out).ok());
        if printed.is_none() || out.ends_with("<invalid>") {
            out.truncate(start);
            write!(out, "{ticks}").expect("a string takes any text");
        }
    }

    fn print_quickly(&self, ticks: i64, out: &mut String) -> Option<()> {
        let (printer, tick_nanos, ending) = self.quick.as_ref()?;
        let since = SignedDuration::try_from_nanos_i128(i128::from(ticks) * tick_nanos)?;
        printer
            .print_datetime(&EPOCH.checked_add(since).ok()?, &mut *out)
            .ok()?;
        out.push_str(ending);
        Some(())
    }
}
