//! Where rows came from, so that a source can be taken out of an index again.
//!
//! A row's origin travels beside its table and is never a column. Nothing that looks at columns,
//! such as a scan, a digest or `timeseries_id`, can therefore see it.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// Names a source of rows, such as a file. It is the same in every index and on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SourceId(pub NonZeroU64);

impl SourceId {
    /// The id of the source that a loader knows by `key`.
    pub fn of(key: &str) -> Self {
        let mut bytes = [0; 8];
        let mut hasher = blake3::Hasher::new();
        (hasher.update(key.as_bytes()).finalize_xof()).fill(&mut bytes);
        Self(NonZeroU64::new(u64::from_le_bytes(bytes)).unwrap_or(NonZeroU64::MIN))
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<SourceId> for String {
    fn from(id: SourceId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for SourceId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = u64::from_str_radix(&text, 16).ok();
        (number.and_then(NonZeroU64::new).map(Self))
            .ok_or_else(|| format!("{text:?} is not the id of a source"))
    }
}

/// The sources that brought one row, where `None` is a source that was not recorded. There are
/// several only if the row took the place of its exact repeats.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin(Arc<[Option<SourceId>]>);

impl Origin {
    /// The origin of a row that each of `sources` brought.
    pub fn new(sources: impl IntoIterator<Item = Option<SourceId>>) -> Self {
        let mut sources: Vec<_> = sources.into_iter().collect();
        sources.sort_unstable();
        sources.dedup();
        Self(sources.into())
    }

    /// Its sources, in order.
    pub fn sources(&self) -> &[Option<SourceId>] {
        &self.0
    }
}

impl Default for Origin {
    /// The origin of a row with no recorded source.
    fn default() -> Self {
        Self::new([None])
    }
}

/// The origin of each row of a table. Neighbours mostly share theirs, so it holds runs.
#[derive(Clone, Debug, Default)]
pub struct RowOrigins {
    /// An origin's position here is its code.
    origins: IndexSet<Origin>,
    /// Each run's code, and the row after its last.
    runs: Vec<(u32, usize)>,
}

impl RowOrigins {
    /// For so many rows of one origin.
    pub fn uniform(origin: &Origin, rows: usize) -> Self {
        let mut uniform = Self::default();
        let code = uniform.code(origin);
        uniform.push(code, rows);
        uniform
    }

    /// How many rows there are.
    pub fn num_rows(&self) -> usize {
        self.runs.last().map_or(0, |(_, end)| *end)
    }

    /// The origins, by their codes. Some may have no rows.
    pub fn origins(&self) -> &IndexSet<Origin> {
        &self.origins
    }

    /// An origin's code, which is a new one at first sight.
    pub fn code(&mut self, origin: &Origin) -> u32 {
        let known = self.origins.get_index_of(origin);
        known.unwrap_or_else(|| self.origins.insert_full(origin.clone()).0) as u32
    }

    /// Adds rows at the end.
    pub fn push(&mut self, code: u32, rows: usize) {
        let end = self.num_rows() + rows;
        match self.runs.last_mut() {
            _ if rows == 0 => {}
            Some(last) if last.0 == code => last.1 = end,
            _ => self.runs.push((code, end)),
        }
    }

    /// Adds some rows of `other` at the end.
    pub fn extend(&mut self, other: &Self, mut rows: Range<usize>) {
        let mut codes = vec![None; other.origins.len()];
        for &(theirs, end) in &other.runs[other.find(rows.start)..] {
            if rows.is_empty() {
                break;
            }
            let origin = &other.origins[theirs as usize];
            let code = *codes[theirs as usize].get_or_insert_with(|| self.code(origin));
            self.push(code, end.min(rows.end) - rows.start);
            rows.start = end;
        }
    }

    /// The position of the run that holds `row`.
    fn find(&self, row: usize) -> usize {
        self.runs.partition_point(|(_, end)| *end <= row)
    }

    /// The rows of the run at this position; none if there is no such run.
    fn rows_of(&self, at: usize) -> Range<usize> {
        let end = |at: usize| self.runs.get(at).map_or(0, |(_, end)| *end);
        end(at.wrapping_sub(1))..end(at)
    }

    /// The code and length of each run.
    pub fn runs(&self) -> impl Iterator<Item = (u32, usize)> {
        (self.runs.iter()).scan(0, |start, (code, end)| {
            Some((*code, end - std::mem::replace(start, *end)))
        })
    }

    /// The same, where the rows are taken in this order. Neighbours may have the same code.
    pub fn runs_in(&self, mut order: &[u32]) -> impl Iterator<Item = (u32, usize)> {
        let mut at = 0_usize;
        std::iter::from_fn(move || {
            let row = *order.first()? as usize;
            // A series mostly goes on in the next source or, in descending time, in the one before.
            let neighbours = [at.wrapping_sub(1), at + 1].into_iter();
            let mut holding = neighbours.filter(|near| self.rows_of(*near).contains(&row));
            at = holding.next().unwrap_or_else(|| self.find(row));
            let rows = self.rows_of(at);
            let is_inside = |row: &&u32| rows.contains(&(**row as usize));
            let length = match self.runs.len() {
                1 => order.len(),
                _ => order.iter().take_while(is_inside).count(),
            };
            order = &order[length..];
            Some((self.runs[at].0, length))
        })
    }

    /// The same rows, where the first row of each pair also has the sources of the second.
    #[must_use]
    pub fn absorbing(&self, pairs: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut codes = Vec::with_capacity(self.num_rows());
        (self.runs.iter()).for_each(|(code, end)| codes.resize(*end, *code));
        let mut joined = Self {
            origins: self.origins.clone(),
            runs: Vec::new(),
        };
        let mut unions = foldhash::HashMap::default();
        for (kept, repeat) in pairs {
            let both = [codes[kept], codes[repeat]];
            codes[kept] = *unions.entry(both).or_insert_with(|| {
                let sources = both.map(|code| joined.origins[code as usize].sources());
                joined.code(&Origin::new(sources.concat()))
            });
        }
        (codes.chunk_by(|a, b| a == b)).for_each(|run| joined.push(run[0], run.len()));
        joined
    }
}
