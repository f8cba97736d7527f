//! Looking for the best sort schema.
//!
//! From the best order so far, a descent tries every column at each position in turn, then shorter
//! orders, `timeseries_id` and other places for time. Descents from the next best orders follow
//! while the budget lasts, so a small table's search is close to exhaustive. The budget counts
//! bytes and not time, which makes the result the same on every machine.

use indexmap::{IndexMap, IndexSet};

use super::Study;
use super::finals::Ranking;
use super::keys::Keys;
use super::measure::{Bench, Trial};
use super::order::{Order, TimePlace, reshapings};
use super::sample::{Sample, batch_bytes, has_series};
use crate::core::job::in_turn;
use crate::model::{self, Roles, SchemaColumn, Slot, SortSchema, names, time};
use crate::split::page_rows;
use crate::{Error, Job, Result, Table};

/// The sample that orders are ranked on: this much work, within these rows.
const SAMPLE_BYTES: usize = 6 << 20;
const SAMPLE_ROWS: (usize, usize) = (32_768, 262_144);
/// The work of ranking, beyond the first descent, and the most for measuring leaders.
const RANKING_BYTES: usize = 400 << 20;
const FINALS_BYTES: u64 = 3 << 30;
/// About the writer's row groups, and how far a sample's pages and row groups may shrink.
const USUAL_GROUP_ROWS: usize = 1_000_000;
const MIN_PAGE_ROWS: usize = 4096;
const MIN_GROUP_ROWS: usize = 65_536;
const MAX_ORDERS: usize = 400;
const FINALISTS: (usize, usize) = (3, 32);
/// After the first position, a descent tries only this many columns.
const SHORTLIST: usize = 10;
/// With time and metadata-only columns, this stays well inside a schema's limits.
const MAX_KEYS: usize = 16;
/// What a column must save to earn its place in a schema.
const COST_PER_COLUMN: f64 = 0.0005;
/// A sample can be wrong about orders whose costs are this close.
const MARGIN: f64 = 0.2;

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
    /// How many orders the memory limit lets be measured at once.
    at_once: usize,
    job: &'a Job,
}

/// Ranks orders on a sample of `measured`.
pub(super) fn rank(study: &Study, measured: &Sample, job: &Job) -> Result<Ranking> {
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

    let rows = study
        .max_rows
        .map_or(measured.total_rows, |_| table.num_rows() as u64);
    let affordable = (FINALS_BYTES / (rows * row_bytes as u64)) as usize;
    let ranking = Ranking {
        leaders: search.leaders(affordable.clamp(FINALISTS.0, FINALISTS.1)),
        least: FINALISTS.0,
        presets: search.rival_presets()?,
        orders_tried: search.ranked.len(),
    };
    if ranking.leaders.is_empty() {
        return Err(Error::Argument(
            "the data has no tag and no time column to sort by; give schemas, tags= or time_column="
                .into(),
        ));
    }
    Ok(ranking)
}

/// Roughly the bytes that writing a row moves. The tags of series are written as runs.
fn work_per_row(study: &Study, table: &Table) -> Result<usize> {
    let mut columns: Vec<_> = (0..table.schema.fields().len()).collect();
    if has_series(&table.schema) {
        let labels = Roles::of(&table.schema, None, study.tags.as_deref())?.labels();
        columns.retain(|at| !labels.contains(at));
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
        let has_ids = crate::model::timeseries_ids(&sample.table, time, tags, job).is_ok();

        // Pages and row groups shrink with the sample, or it would fit in one, and which series are
        // neighbours would hardly matter.
        let mut bench = Bench::new(study, sample, job);
        let share = sample.table.num_rows() as f64 / table.num_rows() as f64;
        if share < 1.0 {
            let scaled = |rows: usize, least| Some(((rows as f64 * share) as usize).max(least));
            let options = &study.options;
            bench.options.page_rows = scaled(page_rows(table.num_rows(), options), MIN_PAGE_ROWS);
            bench.options.row_group_rows = scaled(
                options.row_group_rows.unwrap_or(USUAL_GROUP_ROWS),
                MIN_GROUP_ROWS,
            );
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
            at_once: study.memory_limit
                / 2
                / sample
                    .table
                    .batches
                    .iter()
                    .map(batch_bytes)
                    .sum::<usize>()
                    .max(1),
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
        let mut costs = vec![0.0; schemas.len()];
        let measure = |(schema, cost): (&SortSchema, &mut f64)| {
            *cost = self.bench.measure(&Trial::Sorted(schema.clone()))?.cost();
            Ok(())
        };
        let each = schemas.iter().zip(&mut costs);
        self.job.parallel(|| in_turn(each, self.at_once, measure))?;
        Ok(costs)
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

    /// The best order, the best that keeps series together, the best that begins otherwise (a
    /// sample errs alike on orders that begin alike), then the rest by cost.
    fn leaders(&mut self, count: usize) -> Vec<(SortSchema, f64)> {
        let orders = self.by_cost();
        let Some(best) = orders.first() else {
            return Vec::new();
        };
        let is_series = has_series(&self.table.schema);
        let complete = orders
            .iter()
            .find(|order| is_series && self.is_complete(order));
        let other = orders.iter().find(|order| {
            order.keys.first() != best.keys.first() && self.cost(order) < self.cost(best) + MARGIN
        });
        let chosen = [best]
            .into_iter()
            .chain(complete)
            .chain(other)
            .chain(&orders);
        let chosen = chosen.collect::<IndexSet<_>>().into_iter().take(count);
        chosen
            .map(|order| (self.ranked[order].schema.clone(), self.cost(order)))
            .collect()
    }

    /// The preset meant for this kind of table, and any other that might win.
    fn rival_presets(&self) -> Result<Vec<(SortSchema, bool)>> {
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
                    && self.costs(std::slice::from_ref(&preset))?[0] < least + MARGIN
            {
                rivals.push((preset, is_meant));
            }
        }
        Ok(rivals)
    }
}

fn presets() -> impl Iterator<Item = SortSchema> {
    let texts = [model::METRICS, model::LOGS, model::TRACES].into_iter();
    texts.map(|text| SortSchema::parse(text).expect("the presets parse"))
}
