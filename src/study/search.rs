//! Looking for the best sort schema.
//!
//! From the best order so far, a descent tries every column at each position in turn, then shorter
//! orders, `timeseries_id` and other places for time. Descents from the next best orders follow
//! while the budget lasts, so a small table's search is close to exhaustive. The budget counts
//! bytes and not time, which makes the result the same on every machine.

use indexmap::IndexMap;
use rayon::prelude::*;

use super::Study;
use super::keys::Keys;
use super::measure::{Bench, Trial};
use super::sample::{Sample, batch_bytes, has_series};
use crate::schema::{self, SchemaColumn, Slot, SortSchema, names, time};
use crate::{Error, Job, Result, Table};

/// The sample that orders are ranked on: this much work, within these rows.
const SAMPLE_BYTES: usize = 6 << 20;
const SAMPLE_ROWS: (usize, usize) = (32_768, 262_144);
/// The work of ranking, beyond the first descent, and the work of measuring finalists.
const RANKING_BYTES: usize = 400 << 20;
const FINALS_BYTES: usize = 400 << 20;
const MAX_ORDERS: usize = 400;
const FINALISTS: (usize, usize) = (3, 8);
/// After the first position, a descent tries only this many columns.
const SHORTLIST: usize = 10;
/// With time and metadata-only columns, this stays well inside a schema's limits.
const MAX_KEYS: usize = 16;
/// What a column must save to earn its place in a schema.
const COST_PER_COLUMN: f64 = 0.0005;
/// A preset that the sample puts this close to the best is measured in full.
const PRESET_MARGIN: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum TimePlace {
    NewestFirst,
    OldestFirst,
    /// Ahead of the keys, oldest first.
    Leading,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Order {
    keys: Vec<usize>,
    id: bool,
    time: TimePlace,
}

struct Ranked {
    schema: SortSchema,
    cost: f64,
    descended: bool,
}

struct Search<'a> {
    study: &'a Study,
    table: &'a Table,
    bench: Bench<'a>,
    keys: Keys,
    time_column: Option<String>,
    has_ids: bool,
    ranked: IndexMap<Order, Ranked>,
    budget: usize,
    job: &'a Job,
}

/// The schemas worth measuring on all of `measured`, presets last, and how many were ranked.
pub(super) fn finalists(
    study: &Study,
    measured: &Sample,
    job: &Job,
) -> Result<(Vec<SortSchema>, usize)> {
    let table = &measured.table;
    let row_bytes = work_per_row(study, table)?;
    let rows = (SAMPLE_BYTES / row_bytes).clamp(SAMPLE_ROWS.0, SAMPLE_ROWS.1);
    let sample = match table.num_rows() > rows * 3 / 2 {
        true => &measured.for_search(study, rows, job)?,
        false => measured,
    };
    let mut search = Search::new(study, measured, sample, job)?;
    search.budget = (RANKING_BYTES / (sample.table.num_rows() * row_bytes).max(1)).min(MAX_ORDERS);
    search.run()?;

    let count = match sample.table.num_rows() == table.num_rows() {
        true => FINALISTS.0,
        false => (FINALS_BYTES / (table.num_rows() * row_bytes)).clamp(FINALISTS.0, FINALISTS.1),
    };
    let mut schemas = search.leaders(count);
    for preset in search.rival_presets()? {
        schemas.retain(|schema| *schema != preset);
        schemas.push(preset);
    }
    if schemas.is_empty() {
        return Err(Error::Argument(
            "the data has no tag and no time column to sort by; give schemas, tags= or time_column="
                .into(),
        ));
    }
    Ok((schemas, search.ranked.len()))
}

/// Roughly the bytes that writing a row moves. The tags of series are written as runs.
fn work_per_row(study: &Study, table: &Table) -> Result<usize> {
    let mut columns: Vec<_> = (0..table.schema.fields().len()).collect();
    if has_series(&table.schema) {
        let tags = crate::series::tag_columns(&table.schema, None, study.tags.as_deref())?;
        let is_name = |at: usize| table.schema.field(at).name() == names::METRIC_NAME;
        columns.retain(|&at| !tags.contains(&at) && !is_name(at));
    }
    let mut bytes = 0;
    for batch in &table.batches {
        bytes += batch_bytes(&batch.project(&columns)?);
    }
    Ok(bytes / table.num_rows() + table.schema.fields().len())
}

impl<'a> Search<'a> {
    fn new(
        study: &'a Study,
        measured: &'a Sample,
        sample: &'a Sample,
        job: &'a Job,
    ) -> Result<Self> {
        let table = &measured.table;
        let time_column = time::find_column(&table.schema, study.time_column.as_deref())?;
        let time_column = time_column.map(|at| table.schema.field(at).name().clone());
        // A sample of series hides which columns it takes to tell them apart.
        let is_series = has_series(&table.schema);
        let keys = Keys::of(study, if is_series { table } else { &sample.table }, job)?;
        let (time, tags) = (study.time_column.as_deref(), study.tags.as_deref());
        let has_ids = crate::series::timeseries_ids(&sample.table, time, tags, job).is_ok();

        // Pages shrink with the sample, or it would fit in one and order would hardly matter.
        let mut bench = Bench::new(study, sample, job);
        let share = sample.table.num_rows() as f64 / table.num_rows() as f64;
        if share < 1.0 {
            let page_rows = study.options.page_rows.unwrap_or(131_072) as f64 * share;
            bench.options.page_rows = Some((page_rows as usize).max(4096));
        }
        Ok(Self {
            study,
            table,
            bench,
            keys,
            time_column,
            has_ids,
            ranked: IndexMap::new(),
            budget: 0,
            job,
        })
    }

    fn run(&mut self) -> Result<()> {
        let seeds = self.seeds();
        self.rank(seeds)?;
        if has_series(&self.table.schema)
            && let Some(complete) = self
                .by_cost()
                .into_iter()
                .find(|order| self.is_complete(order))
        {
            self.descend(complete, usize::MAX)?;
        } else if let Some(best) = self.by_cost().into_iter().next() {
            self.descend(best, usize::MAX)?;
        }
        while self.ranked.len() < self.budget
            && let Some(next) = self
                .by_cost()
                .into_iter()
                .find(|o| !self.ranked[o].descended)
        {
            self.descend(next, self.budget)?;
        }
        Ok(())
    }

    fn seeds(&mut self) -> Vec<Order> {
        let all = 0..self.keys.names.len();
        let name: Vec<_> = self.keys.find(names::METRIC_NAME).into_iter().collect();
        let mut lists = vec![Vec::new(), name.clone()];
        if has_series(&self.table.schema) {
            let named = self.keys.completed(name.clone());
            lists.push(named.iter().rev().copied().collect());
            lists.push(named);
            lists.push(name.iter().copied().chain(all.clone()).collect());
        }
        lists.push(all.take(SHORTLIST).collect());
        for preset in presets() {
            let columns = preset.sort_columns().iter();
            lists.push(
                columns
                    .filter_map(|column| self.keys.find(&column.name))
                    .collect(),
            );
        }
        let queried = self.study.queried_columns(&self.table.schema).into_iter();
        let queried = queried.filter_map(|at| self.keys.find(self.table.schema.field(at).name()));
        let queried: Vec<_> = queried.collect();
        if !queried.is_empty() {
            lists.push(self.keys.completed(queried.clone()));
            lists.push(queried);
        }
        let orders = lists
            .into_iter()
            .map(|keys| (keys, false))
            .chain([(name, true)]);
        let orders = orders.map(|(keys, id)| Order {
            keys,
            id,
            time: TimePlace::NewestFirst,
        });
        orders.collect()
    }

    /// Stops early once `limit` orders are ranked.
    fn descend(&mut self, mut best: Order, limit: usize) -> Result<()> {
        self.ranked[&best].descended = true;
        let mut pool: Vec<_> = (0..self.keys.names.len()).collect();
        let mut position = 0;
        while position <= best.keys.len().min(MAX_KEYS - 1) && self.ranked.len() < limit {
            let (before, after) = best.keys.split_at(position);
            pool.retain(|key| !before.contains(key));
            let moves = pool.iter().map(|&key| Order {
                keys: [before, &[key], after].concat(),
                ..best.clone()
            });
            let moves = self.rank(moves.collect())?;
            let mut tried: Vec<_> = pool.iter().copied().zip(&moves).collect();
            tried.sort_by(|a, b| self.cost(a.1).total_cmp(&self.cost(b.1)));
            pool = tried.iter().map(|(key, _)| *key).take(SHORTLIST).collect();
            pool.extend(
                after
                    .iter()
                    .filter(|key| !pool.contains(key))
                    .collect::<Vec<_>>(),
            );
            best = self.cheapest(best, moves);
            position += 1;
        }
        while self.ranked.len() < limit {
            let moves = self.rank(reshapings(&best))?;
            let next = self.cheapest(best.clone(), moves);
            if next == best {
                break;
            }
            best = next;
        }
        Ok(())
    }

    /// Measures those of `orders` that are new, and returns each in its plainest form.
    fn rank(&mut self, orders: Vec<Order>) -> Result<Vec<Order>> {
        let orders: Vec<_> = orders
            .into_iter()
            .map(|order| self.plainest(order))
            .collect();
        let fresh = orders
            .iter()
            .filter(|order| !self.ranked.contains_key(*order));
        let fresh: IndexMap<_, _> = fresh
            .filter_map(|o| Some((o, self.schema_of(o)?)))
            .collect();
        let schemas: Vec<_> = fresh.values().cloned().collect();
        let costs = self.costs(&schemas)?;
        for ((order, schema), cost) in fresh.into_iter().zip(costs) {
            let extras =
                schema.sort_columns().len() + usize::from(order.time != TimePlace::NewestFirst);
            let ranked = Ranked {
                schema,
                cost: cost + COST_PER_COLUMN * extras as f64,
                descended: false,
            };
            self.ranked.insert(order.clone(), ranked);
        }
        self.job
            .progress("searching", "orders", self.ranked.len() as u64, None);
        Ok(orders)
    }

    fn costs(&self, schemas: &[SortSchema]) -> Result<Vec<f64>> {
        let cost =
            |schema: &SortSchema| Ok(self.bench.measure(&Trial::Sorted(schema.clone()))?.cost());
        self.job.parallel(|| schemas.par_iter().map(cost).collect())
    }

    fn plainest(&mut self, order: Order) -> Order {
        let mut keys = self.keys.effective(order.keys);
        keys.truncate(MAX_KEYS);
        let id = order.id && self.has_ids && !self.keys.are_complete(&keys);
        let time = match order.time {
            _ if self.time_column.is_none() => TimePlace::NewestFirst,
            TimePlace::Leading if keys.is_empty() && !id => TimePlace::OldestFirst,
            other => other,
        };
        Order { keys, id, time }
    }

    /// Queried columns that do not sort become metadata-only. `None` if nothing sorts.
    fn schema_of(&self, order: &Order) -> Option<SortSchema> {
        let keys = order.keys.iter().map(|&key| self.keys.names[key].as_str());
        let id = order.id.then_some(names::TIMESERIES_ID);
        let mut columns: Vec<_> = keys.chain(id).map(SchemaColumn::new).collect();
        if let Some(name) = self.time_column.clone() {
            let descending = order.time == TimePlace::NewestFirst;
            let at = if order.time == TimePlace::Leading {
                0
            } else {
                columns.len()
            };
            columns.insert(at, SchemaColumn { name, descending });
        }
        let sorted = SortSchema::new(&columns, &[]).ok()?;
        let unlisted = self.study.unlisted_labels(&sorted, &self.table.schema);
        let unlisted: Vec<_> = unlisted.into_iter().map(SchemaColumn::new).collect();
        Some(SortSchema::new(&columns, &unlisted).unwrap_or(sorted))
    }

    fn cost(&self, order: &Order) -> f64 {
        self.ranked
            .get(order)
            .map_or(f64::INFINITY, |ranked| ranked.cost)
    }

    fn cheapest(&self, first: Order, others: Vec<Order>) -> Order {
        let cheaper = |a: Order, b: Order| if self.cost(&b) < self.cost(&a) { b } else { a };
        others.into_iter().fold(first, cheaper)
    }

    fn by_cost(&self) -> Vec<Order> {
        let mut orders: Vec<_> = self.ranked.keys().cloned().collect();
        orders.sort_by(|a, b| self.cost(a).total_cmp(&self.cost(b)));
        orders
    }

    fn is_complete(&mut self, order: &Order) -> bool {
        order.time != TimePlace::Leading && self.keys.are_complete(&order.keys)
    }

    /// The best order, the best that keeps series together, then the best of each other beginning:
    /// a sample errs alike on orders that begin alike.
    fn leaders(&mut self, count: usize) -> Vec<SortSchema> {
        let orders = self.by_cost();
        let mut chosen: Vec<_> = orders.first().into_iter().collect();
        if has_series(&self.table.schema) {
            let complete = orders.iter().find(|order| self.is_complete(order));
            chosen.extend(complete.filter(|order| !chosen.contains(order)));
        }
        let limit = orders
            .first()
            .map_or(0.0, |best| self.cost(best) + PRESET_MARGIN);
        for depth in [1, 2, MAX_KEYS] {
            let beginning = |order: &Order| order.keys[..depth.min(order.keys.len())].to_vec();
            let room = if depth == 1 {
                count.div_ceil(2).max(2)
            } else {
                count
            };
            for order in orders
                .iter()
                .filter(|order| self.cost(order) < limit || depth == MAX_KEYS)
            {
                if chosen.len() < room && chosen.iter().all(|c| beginning(c) != beginning(order)) {
                    chosen.push(order);
                }
            }
        }
        chosen
            .iter()
            .map(|order| self.ranked[*order].schema.clone())
            .collect()
    }

    /// The preset meant for this kind of table, and any other that might win.
    fn rival_presets(&self) -> Result<Vec<SortSchema>> {
        let least = self
            .by_cost()
            .first()
            .map_or(f64::INFINITY, |best| self.cost(best));
        let mut rivals = Vec::new();
        for preset in presets() {
            let slots = self
                .study
                .spec(preset.clone())
                .bind(&self.table.schema)
                .map(|b| b.slots);
            let slots = slots.unwrap_or_default();
            let is_present = |slot: &Slot| matches!(slot, Slot::Column(_));
            let is_possible = self.has_ids || !slots.contains(&Slot::ComputedId);
            if !is_possible || !slots.iter().any(is_present) {
                continue;
            }
            let is_meant = match preset.contains(names::METRIC_NAME) {
                true => is_present(&slots[0]),
                false => slots[..2].iter().all(is_present),
            };
            let tags = &slots[..slots.len() - 1];
            if is_meant
                || tags.iter().any(is_present)
                    && self.costs(std::slice::from_ref(&preset))?[0] < least + PRESET_MARGIN
            {
                rivals.push(preset);
            }
        }
        Ok(rivals)
    }
}

fn presets() -> impl Iterator<Item = SortSchema> {
    let texts = [schema::METRICS, schema::LOGS, schema::TRACES].into_iter();
    texts.map(|text| SortSchema::parse(text).expect("the presets parse"))
}

/// The orders that end earlier, lack one key, or differ in `timeseries_id` or in time.
fn reshapings(order: &Order) -> Vec<Order> {
    let with = |keys: Vec<usize>, id, time| Order { keys, id, time };
    let Order { keys, id, time } = order;
    let mut orders = vec![with(keys.clone(), !id, *time)];
    for place in [
        TimePlace::NewestFirst,
        TimePlace::OldestFirst,
        TimePlace::Leading,
    ] {
        orders.push(with(keys.clone(), *id, place));
    }
    for at in 0..keys.len() {
        orders.push(with([&keys[..at], &keys[at + 1..]].concat(), *id, *time));
        orders.extend([false, true].map(|id| with(keys[..at].to_vec(), id, *time)));
    }
    orders
}
