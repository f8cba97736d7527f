//! A study from its input to its report.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use indexmap::IndexSet;

use super::choose::{Decision, Judge, SERVICES, Score};
use super::measure::Bench;
use super::report::{IdEffect, Layout, Present, Report, Setup};
use super::request::{Study, StudyQuery, check_layout, queried_columns};
use super::sample::label_columns;
use super::search::search;
use super::windows::{Stored, Windows, pick};
use crate::core::time::time_text;
use crate::index::{Columns, Costs, Index, Rehearsal, Settings};
use crate::model::selector::{METRIC_LABEL, Matcher, Op, Selector};
use crate::model::{
    self, LabelSets, Labels, SchemaColumn, SortSchema, is_label_map, labels_text, names, time,
};
use crate::source::Summary;
use crate::split::WriteOptions;
use crate::split::read::Query;
use crate::{Error, Job, Result, Table, sort};

/// How many kinds of order a search shows, beside the preset and the present schema.
const SHOWN_KINDS: usize = 3;
const HOSTS: [&str; 5] = ["host", "host.name", "instance", "pod", "k8s.pod.name"];

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

/// The rows to study.
pub enum Input<'a> {
    /// Rows in their order of arrival.
    Rows(SchemaRef, Batches<'a>),
    /// The live rows of an index, whose settings are then the defaults.
    Index(&'a Index),
}

/// The rows and settings of a study's best candidate.
pub struct BestLayout {
    index: Rehearsal,
    windows: Windows,
    size_bytes: u64,
}

impl BestLayout {
    /// As [`Index::costs`]. The bytes add up to the size that the study reported.
    pub fn costs(&self, by: &str, job: &Job) -> Result<RecordBatch> {
        let (index, windows) = (&self.index, &self.windows);
        let costs = Costs::new(by, &index.columns, &index.settings.options)?;
        let add = |stored: Stored| {
            (stored.splits.iter()).try_for_each(|split| costs.add(&split.open()?, job))
        };
        windows.write(&Vec::from_iter(windows.by_start.values()), index, job, add)?;
        costs.finish(self.size_bytes)
    }
}

impl Study {
    /// Runs the study on one pass over its input.
    pub fn run<'a>(&self, input: Input<'a>, job: &'a Job) -> Result<(Report, BestLayout)> {
        self.check()?;
        let (mut index, present, schema, batches) = self.open(input, job)?;
        let (lengths, options) = self.variants(&index, present.is_some())?;
        // The keys of maps are not known until the rows are read.
        if !schema.fields().iter().any(|field| is_label_map(field)) {
            self.check_columns(&schema)?;
        }
        let dealing = (&lengths[..], self.nodes);
        let mut all = Windows::collect(batches, &mut index, dealing, self.memory_limit, job)?;
        if all[0].by_start.is_empty() {
            return Err(Error::Data(
                "the data has no rows, so there is nothing to study".into(),
            ));
        }
        let columns = index.columns.schema();
        let mut warnings = match schema.fields().iter().any(|field| is_label_map(field)) {
            true => self.with_stored_tags().check_columns(&columns)?,
            false => self.check_columns(&schema)?,
        };
        let (mut queries, mut assumed_queries) = (self.queries.clone(), Vec::new());
        if queries.is_empty() {
            (assumed_queries, queries) = usual_queries(&index, &all[0], job)?.into_iter().unzip();
        }
        for query in &mut queries {
            query.query = index.bind(&query.query, job)?;
        }
        warnings.extend(job.take_warnings());

        let present_schema = present.as_ref().map(|present| &present.schema);
        let judge = Judge::new(&index.columns, !self.queries.is_empty(), present_schema);
        let mut benches = Vec::new();
        for windows in &all {
            for options in &options {
                let index = self.variant(&index, windows.secs, options, present.is_some())?;
                benches.push(Bench::new(index, windows, &queries, self.max_rows, job));
            }
        }
        let (mut schemas, mut orders_tried) = (IndexSet::new(), 0);
        schemas.extend(self.schemas.iter().cloned());
        let mut decided = None;
        if self.schemas.is_empty() {
            for bench in benches.iter_mut().step_by(options.len()) {
                let (shown, decision, tried) = finalists(bench, &judge)?;
                // It was made among more schemas than are shown, and holds unless more are added.
                decided = (all.len() == 1).then_some(decision);
                schemas.extend(shown);
                orders_tried += tried;
            }
        }
        schemas.extend(present_schema.cloned());
        let arrival = arrival_schema(&index, present.is_some(), job)?;
        let setups = (benches.iter_mut())
            .map(|bench| self.setup(bench, &schemas, &arrival, &judge, decided.take()));
        let setups = setups.collect::<Result<Vec<_>>>()?;
        // The writer's own warnings are of schemas that the study made up.
        job.take_warnings();
        warnings.into_iter().for_each(|text| job.warn(text));

        let winner = |at: usize| &setups[at].candidates[setups[at].best];
        let cost = |at: &usize| judge.cost(&winner(*at).into());
        let best = (0..setups.len()).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let best = best.unwrap_or(0);
        let best_index = benches[best].index.sorted_by(&winner(best).schema);
        let size_bytes = winner(best).size_bytes;
        drop(benches);
        let longest = all.iter().max_by_key(|windows| windows.secs);
        let report = Report {
            num_rows: all[0].by_start.values().map(|w| w.num_rows).sum(),
            time_range: (all[0].times()).map(|(min, max)| [min, max].map(time_text)),
            covered_secs: longest.and_then(covered_secs),
            understood: understood(&index.columns, job)?,
            assumed_queries,
            orders_tried,
            present,
            setups,
            best,
        };
        let layout = BestLayout {
            index: best_index,
            windows: all.swap_remove(best / options.len()),
            size_bytes,
        };
        Ok((report, layout))
    }

    /// An index to conform the rows, the studied one if there is one, and the columns and rows.
    fn open<'a>(
        &self,
        input: Input<'a>,
        job: &'a Job,
    ) -> Result<(Rehearsal, Option<Present>, SchemaRef, Batches<'a>)> {
        match input {
            Input::Rows(schema, batches) => {
                // A map's key that a candidate names gets a column, however rare it is.
                let named = self.schemas.iter().flat_map(|schema| schema.columns());
                let named: IndexSet<_> = named.map(|column| column.name.as_str()).collect();
                let named: Vec<_> = named.into_iter().map(SchemaColumn::new).collect();
                let sorted = SortSchema::new(&named, &[]).or(SortSchema::parse(model::METRICS))?;
                let mut settings = Settings {
                    time_column: self.time_column.clone(),
                    time_unit: self.time_unit,
                    tags: self.tags.clone(),
                    ..Settings::new(sorted, WriteOptions::default())
                };
                if time::find_column(&schema, self.time_column.as_deref())?.is_none() {
                    if self.windows.iter().any(Option::is_some) {
                        return Err(Error::Argument(
                            "the data has no time column, which windows need; name it with \
                             time_column=, or give window=None"
                                .into(),
                        ));
                    }
                    settings.window_secs = None;
                }
                let index = Rehearsal::new(settings, Columns::default())?;
                Ok((index, None, schema, batches))
            }
            Input::Index(index) => {
                let snapshot = index.snapshot(&Query::default(), job)?;
                let (state, splits) = (snapshot.state, snapshot.splits);
                let present = Present {
                    schema: state.settings.schema.clone(),
                    window_secs: state.settings.window_secs,
                    options: state.settings.options.clone(),
                    size_bytes: splits.iter().map(|split| split.size_bytes).sum(),
                    num_splits: splits.len(),
                    has_other_schemas: (splits.iter())
                        .any(|split| split.sort_schema != state.settings.schema),
                };
                let (columns, schema) = (state.columns.clone(), state.columns.schema());
                let batches = splits.into_iter().flat_map(move |split| -> Batches {
                    match index.appended_rows(&split, &columns, job) {
                        Ok(batches) => Box::new(batches),
                        Err(error) => Box::new(std::iter::once(Err(error))),
                    }
                });
                let settings = Settings {
                    options: self.options.first().unwrap_or(&present.options).clone(),
                    ..state.settings
                };
                check_layout(&settings.options)?;
                let index = Rehearsal::new(settings, state.columns)?;
                Ok((index, Some(present), schema, Box::new(batches)))
            }
        }
    }

    /// The request without its tags, which stored columns may spell otherwise than maps do.
    fn with_stored_tags(&self) -> Self {
        Self {
            tags: None,
            ..self.clone()
        }
    }

    /// The windows and the options to compare. It refuses those that an index would.
    fn variants(
        &self,
        index: &Rehearsal,
        is_index: bool,
    ) -> Result<(Vec<Option<u64>>, Vec<WriteOptions>)> {
        let mut lengths: IndexSet<_> = self.windows.iter().copied().collect();
        let mut options = self.options.clone();
        lengths.extend(lengths.is_empty().then_some(index.settings.window_secs));
        options.extend(options.is_empty().then(|| index.settings.options.clone()));
        for (secs, options) in lengths
            .iter()
            .flat_map(|s| options.iter().map(move |o| (*s, o)))
        {
            self.variant(index, secs, options, is_index)?;
        }
        Ok((lengths.into_iter().collect(), options))
    }

    fn variant(
        &self,
        index: &Rehearsal,
        window_secs: Option<u64>,
        options: &WriteOptions,
        is_index: bool,
    ) -> Result<Rehearsal> {
        let one_file = (window_secs.is_none() && !is_index).then_some(u64::MAX);
        let target = self.target_split_bytes.or(one_file);
        let settings = Settings {
            window_secs,
            options: options.clone(),
            target_split_bytes: target.unwrap_or(index.settings.target_split_bytes),
            ..index.settings.clone()
        };
        Rehearsal::new(settings, index.columns.clone())
    }

    /// Measures the baselines and every schema on one bench.
    fn setup(
        &self,
        bench: &mut Bench,
        schemas: &IndexSet<SortSchema>,
        arrival: &SortSchema,
        judge: &Judge,
        decided: Option<Decision>,
    ) -> Result<Setup> {
        let queried = queried_columns(&self.queries, &bench.index.columns.schema());
        let mut candidates = Vec::new();
        for schema in schemas {
            let mut layout = bench.sorted(schema)?;
            let is_other = |column: &&SchemaColumn| column.name != names::TIMESERIES_ID;
            let others = Vec::from_iter(schema.sort_columns().iter().filter(is_other).cloned());
            if others.len() < schema.sort_columns().len() {
                let without = SortSchema::new(&others, schema.metadata_columns());
                let without = bench.sorted(without.as_ref().unwrap_or(arrival))?;
                layout.id = Some(IdEffect::between(&layout, &without));
            }
            let unlisted = queried.iter().filter(|name| !schema.contains(name));
            layout.unsorted_labels = unlisted.cloned().collect();
            candidates.push(layout);
        }
        let decision = decided.unwrap_or_else(|| judge.decide(&candidates));
        Ok(Setup {
            window_secs: bench.windows.secs,
            options: bench.index.settings.options.clone(),
            num_windows: bench.windows.by_start.len(),
            measured_windows: bench.drawn.len(),
            measured_rows: bench.drawn.iter().map(|(_, window)| window.num_rows).sum(),
            standard: bench.standard(arrival)?,
            baseline: bench.sorted(arrival)?,
            candidates,
            best: decision.best,
            first_choice: decision.first_choice,
            confirmed: decision.confirmed,
        })
    }
}

/// Searches and measures. Returns the schemas to show, best first, the decision among them, and
/// how many orders were ranked.
fn finalists(bench: &mut Bench, judge: &Judge) -> Result<(IndexSet<SortSchema>, Decision, usize)> {
    let found = search(bench, judge)?;
    let schemas = (found.leaders.iter().chain(&found.preset)).chain(judge.present);
    let schemas: IndexSet<_> = schemas.collect();
    let layouts = schemas.iter().map(|schema| bench.sorted(schema));
    let layouts = layouts.collect::<Result<Vec<Layout>>>()?;
    let scores: Vec<Score> = layouts.iter().map(Score::from).collect();
    let decision = judge.decide(&layouts);
    let mut shown = IndexSet::from([decision.best]);
    let kind = |at: usize| Judge::kind(schemas[at]);
    while shown.len() < SHOWN_KINDS {
        let is_new = |at: usize| shown.iter().all(|&other| kind(other) != kind(at));
        if !(0..scores.len()).any(is_new) {
            break;
        }
        shown.insert(judge.pick(&scores, is_new));
    }
    shown.extend(decision.first_choice);
    shown.extend(found.preset.iter().flat_map(|p| schemas.get_index_of(&p)));
    let rank = |at: &usize| (*at != decision.best, judge.cost(&scores[*at]));
    shown.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("costs are finite"));
    let decision = Decision {
        best: 0,
        first_choice: (decision.first_choice).and_then(|at| shown.get_index_of(&at)),
        ..decision
    };
    let shown = shown.into_iter().map(|at| schemas[at].clone());
    Ok((shown.collect(), decision, found.orders_tried))
}

/// The schema that leaves rows as they arrived. An index has forgotten that order, so the order of
/// time stands in for it.
fn arrival_schema(index: &Rehearsal, is_index: bool, job: &Job) -> Result<SortSchema> {
    let time = index.columns.time.as_ref().filter(|_| is_index);
    let oldest_first = time.map(|time| SchemaColumn {
        name: time.name.clone(),
        descending: false,
    });
    if let Some(Ok(by_time)) = oldest_first.map(|time| SortSchema::new(&[time], &[])) {
        return Ok(by_time);
    }
    let nothing = Table::new(index.columns.schema(), Vec::new());
    Ok(sort::arrival_order(&nothing, job)?.spec().schema.clone())
}

/// Queries for one metric, for one service, and for one metric of one host, as far as a row from
/// the middle of the largest window has those labels.
fn usual_queries(
    index: &Rehearsal,
    windows: &Windows,
    job: &Job,
) -> Result<Vec<(String, StudyQuery)>> {
    let largest = windows.by_start.values().max_by_key(|w| w.num_rows);
    let Some(run) = largest.and_then(|window| windows.runs(&[window], index, job).next()) else {
        return Ok(Vec::new());
    };
    let table = run?.0.table;
    let row = pick(&table, &[table.num_rows() as u32 / 2], job)?;
    let labels = LabelSets::of(&row, &label_columns(index, &row.schema), job)?.sets;
    let first_of = |names: &[&str]| {
        let label = |name: &&str| labels.iter().flatten().find(|pair| *pair.0 == **name);
        names.iter().find_map(label).cloned()
    };
    let (metric, host) = (first_of(&[METRIC_LABEL]), first_of(&HOSTS));
    let of_host = host.map(|host| metric.iter().cloned().chain([host]).collect());
    let alone = [metric, first_of(&SERVICES)].map(|label| Some(vec![label?]));
    let query = |labels: Labels| {
        let matchers = (labels.iter()).map(|(name, value)| Matcher::new(name, Op::Equal, value));
        let query = StudyQuery {
            query: Query {
                selector: Selector::new(matchers.collect::<Result<_>>()?),
                ..Query::default()
            },
            columns: None,
            weight: 1.0,
        };
        Ok((labels_text(&labels), query))
    };
    (alone.into_iter().chain([of_host]).flatten().map(query)).collect()
}

/// The time from the first row to the last, less the pauses that are longer than a window.
fn covered_secs(windows: &Windows) -> Option<f64> {
    let (min, max) = windows.times()?;
    let spans: Vec<_> = (windows.by_start.values().filter_map(|window| window.times)).collect();
    let longest = i128::from(windows.secs.unwrap_or(0)) * 1_000_000_000;
    let pauses = spans.windows(2).map(|pair| pair[1].0 - pair[0].1);
    let paused: i128 = pauses.filter(|&pause| pause > longest).sum();
    Some((max - min - paused) as f64 / 1e9).filter(|secs| *secs > 0.0)
}

fn understood(columns: &Columns, job: &Job) -> Result<Summary> {
    let tags = columns.columns.iter().filter(|column| column.tag);
    let tags: Vec<_> = tags.map(|column| column.name().to_owned()).collect();
    let time = columns.time.as_ref().map(|time| time.name.as_str());
    let nothing = Table::new(columns.schema(), Vec::new());
    Summary::of_table(&nothing, time, Some(&tags), job)
}
