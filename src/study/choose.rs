//! Which of several measured schemas is best.

use std::collections::HashSet;

use super::report::Layout;
use crate::index::Columns;
use crate::model::{SortSchema, names};

/// Costs are logarithms, and those that differ by less than this, 2%, count as equal.
pub(super) const TIE: f64 = 0.0198;
/// The specification advises no more tags than this.
const SHORT_TAGS: usize = 5;
/// Of equally small layouts, one that reads this many times the least is out.
const READS_TIE: f64 = 1.25;
/// What assumed queries weigh beside the size: half the bytes read is worth 3.5% more stored.
const ASSUMED_WEIGHT: f64 = 0.05;
/// The usual names of a service's label.
pub(super) const SERVICES: [&str; 4] = ["service", "service_name", "service.name", "job"];

/// What a schema costs.
#[derive(Clone, Debug)]
pub(super) struct Score {
    pub schema: SortSchema,
    pub size_bytes: u64,
    pub bytes_read: Option<u64>,
}

impl From<&Layout> for Score {
    fn from(layout: &Layout) -> Self {
        Self {
            schema: layout.schema.clone(),
            size_bytes: layout.size_bytes,
            bytes_read: layout.bytes_read,
        }
    }
}

/// The rules of the choice.
pub(super) struct Judge<'a> {
    /// The columns that the data has, but for the time.
    tags: HashSet<&'a str>,
    /// Whether queries were given. Assumed ones weigh little.
    pub weighs_reads: bool,
    /// The schema of the studied index.
    pub present: Option<&'a SortSchema>,
}

impl<'a> Judge<'a> {
    pub fn new(columns: &'a Columns, weighs_reads: bool, present: Option<&'a SortSchema>) -> Self {
        let time = columns.time.as_ref().map(|time| time.name.as_str());
        let stored = columns.columns.iter().map(|column| column.name());
        let tags = stored.filter(|name| Some(*name) != time);
        Self {
            tags: tags.chain([names::TIMESERIES_ID]).collect(),
            weighs_reads,
            present,
        }
    }

    /// The logarithm of the size times the bytes read.
    pub fn cost(&self, score: &Score) -> f64 {
        let weight = if self.weighs_reads {
            1.0
        } else {
            ASSUMED_WEIGHT
        };
        let logarithm = |bytes: u64| (bytes.max(1) as f64).ln();
        logarithm(score.size_bytes) + weight * logarithm(score.bytes_read.unwrap_or(1))
    }

    /// The sort columns that can move a row, but for the time.
    fn keys<'s>(&self, schema: &'s SortSchema) -> Vec<&'s str> {
        let names = schema.sort_columns().iter().map(|key| key.name.as_str());
        names.filter(|name| self.tags.contains(name)).collect()
    }

    pub fn is_short(&self, schema: &SortSchema) -> bool {
        self.keys(schema).len() <= SHORT_TAGS
    }

    /// Schemas are of one kind if they begin with the same column.
    pub fn kind(schema: &SortSchema) -> &str {
        &schema.sort_columns()[0].name
    }

    /// Whether the rows of a metric or of a service lie together.
    pub fn prunes(schema: &SortSchema) -> bool {
        Self::kind(schema) == names::METRIC_NAME || SERVICES.contains(&Self::kind(schema))
    }

    /// The position of the best of the scores that are `allowed`. Among those within 2% of the
    /// least cost, it is the present schema, or else one that is short, prunes and is a preset.
    pub fn pick(&self, scores: &[Score], allowed: impl Fn(usize) -> bool) -> usize {
        let mut close: Vec<_> = (0..scores.len()).filter(|&at| allowed(at)).collect();
        let cost = |at: usize| self.cost(&scores[at]);
        close.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        let least = close.first().map_or(0.0, |&at| cost(at));
        close.retain(|&at| cost(at) <= least + TIE);
        let read = |at: usize| scores[at].bytes_read.unwrap_or(0) as f64;
        let least_read = close.iter().map(|&at| read(at)).fold(f64::MAX, f64::min);
        let preference = |&at: &usize| {
            let schema = &scores[at].schema;
            (
                read(at) > least_read * READS_TIE,
                self.present != Some(schema),
                !self.is_short(schema),
                !self.weighs_reads && !Self::prunes(schema),
                self.keys(schema).len(),
                !schema.is_preset(),
            )
        };
        close.into_iter().min_by_key(preference).unwrap_or(0)
    }

    /// Chooses on the earlier windows. If that choice is not within 2% of the best on the later
    /// ones too, all windows decide.
    pub fn decide(&self, layouts: &[Layout]) -> Decision {
        let whole: Vec<Score> = layouts.iter().map(Score::from).collect();
        let beats = |a: &Score, b: &Score| {
            let (own, other) = ((a.size_bytes, a.bytes_read), (b.size_bytes, b.bytes_read));
            self.is_short(&a.schema) && own.0 < other.0 && own.1 < other.1
        };
        let allowed = |at| !self.weighs_reads || !whole.iter().any(|a| beats(a, &whole[at]));
        let on_all = self.pick(&whole, allowed);
        let half = |half: usize| -> Option<Vec<Score>> {
            let score = |layout: &Layout| {
                Some(Score {
                    size_bytes: layout.halves?[half],
                    ..layout.into()
                })
            };
            layouts.iter().map(score).collect()
        };
        let first = half(0).zip(half(1)).map(|(earlier, later)| {
            let choice = self.pick(&earlier, allowed);
            let bar = self.cost(&later[choice]) - TIE;
            (choice, later.iter().all(|other| self.cost(other) >= bar))
        });
        Decision {
            best: first
                .filter(|first| first.1)
                .map_or(on_all, |first| first.0),
            first_choice: first.map(|first| first.0),
            confirmed: first.map(|first| first.1),
        }
    }
}

/// See the fields of [`super::report::Setup`].
#[derive(Clone, Copy)]
pub(super) struct Decision {
    pub best: usize,
    pub first_choice: Option<usize>,
    pub confirmed: Option<bool>,
}
