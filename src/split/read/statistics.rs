//! Which of Parquet's statistics can be trusted, and what they mean.

use arrow::datatypes::DataType;
use parquet::basic::{ColumnOrder, Type as Physical};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::Statistics;

use super::file::ParquetFile;
use super::summary::{Bounds, Summary};
use crate::core::types;

const MILLIS_PER_DAY: i128 = 86_400_000;

/// Reads the statistics of one column that is not nested.
#[derive(Clone, Copy, Debug)]
pub(super) struct ColumnStatistics {
    pub leaf: usize,
    meaning: Meaning,
    is_required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Untrusted,
    Natural,
    Unsigned,
    Days,
}

impl ColumnStatistics {
    pub fn of(file: &ParquetFile, column: usize) -> Self {
        let leaf = file.leaves(column).start;
        let footer = file.parquet().file_metadata();
        let descriptor = footer.schema_descr().column(leaf);
        let order = footer.column_orders().and_then(|orders| orders.get(leaf));
        let schema = file.schema();
        let meaning = match types::value_type(schema.field(column).data_type()) {
            // Writers that declare no order compared bytes and unsigned numbers as signed.
            _ if !matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(_))) => Meaning::Untrusted,
            unsigned if unsigned.is_unsigned_integer() => Meaning::Unsigned,
            DataType::Date32 | DataType::Date64
                if descriptor.physical_type() == Physical::INT32 =>
            {
                Meaning::Days
            }
            _ => Meaning::Natural,
        };
        Self {
            leaf,
            meaning,
            is_required: descriptor.max_def_level() == 0,
        }
    }

    pub fn of_group<'a>(&self, group: &'a RowGroupMetaData) -> Summary<'a> {
        let statistics = group.column(self.leaf).statistics();
        let bounds = match statistics.filter(|found| !found.is_min_max_deprecated()) {
            Some(Statistics::Boolean(of)) => booleans(of.min_opt(), of.max_opt()),
            Some(Statistics::Int32(of)) => self.narrow(of.min_opt(), of.max_opt()),
            Some(Statistics::Int64(of)) => self.wide(of.min_opt(), of.max_opt()),
            Some(Statistics::ByteArray(of)) => texts(of.min_bytes_opt(), of.max_bytes_opt()),
            _ => None,
        };
        let nulls = statistics.and_then(Statistics::null_count_opt);
        self.summary(bounds, nulls, group.num_rows() as u64)
    }

    pub fn of_page<'a>(&self, index: &'a ColumnIndexMetaData, at: usize, rows: u64) -> Summary<'a> {
        use ColumnIndexMetaData::{BOOLEAN, BYTE_ARRAY, INT32, INT64};
        let bounds = match index {
            BOOLEAN(of) => booleans(of.min_value(at), of.max_value(at)),
            INT32(of) => self.narrow(of.min_value(at), of.max_value(at)),
            INT64(of) => self.wide(of.min_value(at), of.max_value(at)),
            BYTE_ARRAY(of) => texts(of.min_value(at), of.max_value(at)),
            _ => None,
        };
        // Some writers mark pages that have no statistics as null pages, so only the count counts.
        let nulls = index.null_counts().and_then(|counts| counts.get(at));
        self.summary(bounds, nulls.and_then(|&n| n.try_into().ok()), rows)
    }

    fn summary<'a>(
        &self,
        bounds: Option<Bounds<'a>>,
        nulls: Option<u64>,
        rows: u64,
    ) -> Summary<'a> {
        let is_trusted = self.meaning != Meaning::Untrusted;
        Summary {
            bounds: bounds.filter(|_| is_trusted).unwrap_or(Bounds::Unknown),
            nulls: if self.is_required { Some(0) } else { nulls },
            rows,
        }
    }

    fn narrow(&self, min: Option<&i32>, max: Option<&i32>) -> Option<Bounds<'static>> {
        let value = |stored: &i32| match self.meaning {
            Meaning::Unsigned => stored.cast_unsigned().into(),
            Meaning::Days => i128::from(*stored) * MILLIS_PER_DAY,
            _ => (*stored).into(),
        };
        Some(Bounds::Integer(value(min?), value(max?)))
    }

    fn wide(&self, min: Option<&i64>, max: Option<&i64>) -> Option<Bounds<'static>> {
        let value = |stored: &i64| match self.meaning {
            Meaning::Unsigned => stored.cast_unsigned().into(),
            _ => (*stored).into(),
        };
        Some(Bounds::Integer(value(min?), value(max?)))
    }
}

fn booleans(min: Option<&bool>, max: Option<&bool>) -> Option<Bounds<'static>> {
    Some(Bounds::Boolean(*min?, *max?))
}

/// An empty maximum is also what some writers leave when they have none.
fn texts<'a>(min: Option<&'a [u8]>, max: Option<&'a [u8]>) -> Option<Bounds<'a>> {
    Some(Bounds::Text(min?, max.filter(|max| !max.is_empty())?))
}
