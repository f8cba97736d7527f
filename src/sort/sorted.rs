//! Rows in sorted order, without having been moved.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;

use super::source::{SortInput, SourceColumn};
use super::timetable::Timetable;
use crate::Result;
use crate::model::{RowOrigins, SortSpec, time};

/// Neighbouring rows of one series.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The series' number.
    pub series: u32,
    /// The position after the run's last row.
    pub end: u32,
}

/// Some or all of a table's rows, in the order of a sort schema. Cloning is cheap.
#[derive(Clone)]
pub struct Sorted {
    pub(super) source: Arc<SortInput>,
    order: ScalarBuffer<u32>,
    runs: Arc<Vec<Run>>,
    origins: Option<Arc<(RowOrigins, Option<Timetable>)>>,
}

/// Adds a run, or lengthens the last one.
fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last) if last.series == run.series => last.end = run.end,
        _ => runs.push(run),
    }
}

pub(super) fn runs_of(order: &[u32], series_of_row: &[u32]) -> Vec<Run> {
    const STEP: usize = 1 << 16;
    let parts = order.par_chunks(STEP).enumerate().map(|(part, rows)| {
        let ends = (part * STEP) as u32 + 1..;
        let runs = rows.iter().zip(ends).map(|(&row, end)| Run {
            series: series_of_row[row as usize],
            end,
        });
        let mut runs: Vec<Run> = runs.collect();
        let next = order.get((part + 1) * STEP);
        let count = join_runs(&mut runs);
        let goes_on =
            next.is_some_and(|row| series_of_row[*row as usize] == runs[count - 1].series);
        runs.truncate(count - usize::from(goes_on));
        runs.shrink_to_fit();
        runs
    });
    parts.collect::<Vec<_>>().concat()
}

/// Joins neighbouring runs of one series in place, and returns how many runs remain.
fn join_runs(runs: &mut [Run]) -> usize {
    let (mut last, mut series) = (0, runs.first().map_or(0, |run| run.series));
    // Whether a run continues is hard to predict, so this does not branch on it.
    for at in 0..runs.len() {
        let run = runs[at];
        last += usize::from(run.series != series);
        (runs[last], series) = (run, run.series);
    }
    runs.len().min(last + 1)
}

impl Sorted {
    pub(super) fn new(source: Arc<SortInput>, order: Vec<u32>, runs: Vec<Run>) -> Self {
        Self {
            source,
            order: order.into(),
            runs: Arc::new(runs),
            origins: None,
        }
    }

    /// The same rows, which remember where they came from. `origins` is in the input's order.
    pub fn with_origins(self, origins: RowOrigins) -> Result<Self> {
        let times = self.time_column().map(|at| &self.columns()[at]);
        let times = times.filter(|column| time::has_ticks(column.field.data_type()));
        let timetable = times.map(|column| Timetable::of(&origins, &column.chunks));
        Ok(Self {
            origins: Some(Arc::new((origins, timetable.transpose()?.flatten()))),
            ..self
        })
    }

    /// The origins of the input's rows, if they are known.
    pub fn origins(&self) -> Option<&RowOrigins> {
        self.origins.as_deref().map(|(origins, _)| origins)
    }

    /// The same in fewer runs, if the rows' times mostly tell them.
    pub fn timetable(&self) -> Option<&Timetable> {
        self.origins.as_deref()?.1.as_ref()
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        self.order.len()
    }

    /// The input's row number at each position.
    pub fn order(&self) -> &[u32] {
        &self.order
    }

    /// The runs that cover [`Sorted::order`].
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The `(code, length)` runs of a column that has `codes` for the series.
    pub fn coded_runs(&self, codes: &[u32]) -> Vec<(u32, u32)> {
        const STEP: usize = 256;
        let (mut joined, mut start) = (Vec::<(u32, u32)>::new(), 0);
        let (mut found, mut step) = ([0; STEP], [Run { series: 0, end: 0 }; STEP]);
        for runs in self.runs.chunks(STEP) {
            let (first, mut differences) = (codes[runs[0].series as usize], 0);
            for (code, run) in found.iter_mut().zip(runs) {
                *code = codes[run.series as usize];
                differences |= *code ^ first;
            }
            // Most tags change far less often than the series does.
            let runs = if differences == 0 {
                &runs[runs.len() - 1..]
            } else {
                runs
            };
            for ((coded, code), run) in step.iter_mut().zip(&found).zip(runs) {
                (coded.series, coded.end) = (*code, run.end);
            }
            let count = join_runs(&mut step[..runs.len()]);
            let open = joined.pop_if(|last| last.0 == step[0].series);
            start -= open.map_or(0, |open| open.1);
            let lengths = (step[..count].iter())
                .map(|run| (run.series, run.end - std::mem::replace(&mut start, run.end)));
            joined.extend(lengths);
        }
        joined
    }

    /// What the rows are sorted by.
    pub fn spec(&self) -> &SortSpec {
        &self.source.spec
    }

    /// The table's columns, then `timeseries_id` if it was computed.
    pub fn columns(&self) -> &[SourceColumn] {
        &self.source.columns
    }

    /// The position among [`Sorted::columns`] of each schema column that is not missing.
    pub fn slots(&self) -> Vec<Option<usize>> {
        self.source.slots().collect()
    }

    /// The position of the time column.
    pub fn time_column(&self) -> Option<usize> {
        self.source.binding.time_column
    }

    /// How many rows the input has.
    pub fn input_rows(&self) -> usize {
        self.source.chunking.rows()
    }

    /// The series of the input's rows.
    pub fn series(&self) -> &crate::series::Series {
        &self.source.series
    }

    /// How many series the input has.
    pub fn num_series(&self) -> usize {
        self.source.series.first_rows.len()
    }

    /// Where in a column's chunks the value of the input's row `row` is.
    pub fn row_in(&self, column: usize, row: u32) -> u32 {
        let computed = column >= self.source.table.schema.fields().len();
        if computed {
            self.source.series.of_row[row as usize]
        } else {
            row
        }
    }

    /// The columns as a split stores them, with the table's metadata.
    pub fn schema(&self) -> SchemaRef {
        let fields: Vec<_> = self
            .columns()
            .iter()
            .map(|column| Arc::clone(&column.field))
            .collect();
        Arc::new(Schema::new_with_metadata(
            fields,
            self.source.table.schema.metadata().clone(),
        ))
    }

    /// The rows at these positions.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        if range.len() == self.num_rows() {
            return self.clone();
        }
        let (start, end) = (range.start as u32, range.end as u32);
        let first = self.runs.partition_point(|run| run.end <= start);
        let last = if range.is_empty() {
            first
        } else {
            self.runs.partition_point(|run| run.end < end) + 1
        };
        let runs = self.runs[first..last].iter().map(|run| Run {
            series: run.series,
            end: run.end.min(end) - start,
        });
        Self {
            source: Arc::clone(&self.source),
            order: self.order.slice(range.start, range.len()),
            runs: Arc::new(runs.collect()),
            origins: self.origins.clone(),
        }
    }

    /// Deals the rows into `parts` by their number in the input, keeping their order.
    /// A row whose part is past the last is left out.
    pub fn partition(&self, parts: usize, part_of_row: &[u32]) -> Vec<Self> {
        let mut dealt = vec![(Vec::new(), Vec::new()); parts];
        let in_order: Vec<u32> = self
            .order
            .iter()
            .map(|&row| part_of_row[row as usize])
            .collect();
        let mut start = 0;
        for run in self.runs.iter() {
            for same in in_order[start..run.end as usize].chunk_by(|a, b| a == b) {
                if let Some((order, runs)) = dealt.get_mut(same[0] as usize) {
                    order.extend_from_slice(&self.order[start..start + same.len()]);
                    push_run(
                        runs,
                        Run {
                            series: run.series,
                            end: order.len() as u32,
                        },
                    );
                }
                start += same.len();
            }
        }
        dealt
            .into_iter()
            .map(|(order, runs)| Self {
                origins: self.origins.clone(),
                ..Self::new(Arc::clone(&self.source), order, runs)
            })
            .collect()
    }
}
