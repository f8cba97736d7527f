//! Looking for the sort schemas that are worth measuring.
//!
//! From the best order so far, a descent tries other columns at each position in turn, then shorter
//! orders, `timeseries_id` and other places for time. Descents from the next best orders follow
//! while the budget lasts. The budget counts work and not time, which makes the result the same on
//! every machine.

use indexmap::{IndexMap, IndexSet};

use super::choose::{Judge, SERVICES, Score, TIE};
use super::keys::MAX_KEYS;
use super::measure::{Bench, mean_read, read};
use super::request::queried_columns;
use super::sample::Sample;
use crate::core::job::in_turn;
use crate::model::{SchemaColumn, SortSchema, names};
use crate::source::Signal;
use crate::{Error, Job, Result};

/// The work of ranking beyond the first descent, and of measuring leaders beyond the few that
/// always are.
const RANKING_WORK: usize = 110 << 20;
const FINALS_WORK: usize = 400 << 20;
const MAX_ORDERS: usize = 200;
const MAX_FINALISTS: usize = 12;
/// With queries, this many leaders are measured whatever the work, since a sample's pages are not
/// those of a whole window.
const QUERY_FINALISTS: usize = 10;
/// After the first position, a descent tries only this many columns.
const PROMISING: usize = 5;
/// What a column must save to earn its place during a descent.
const COST_PER_COLUMN: f64 = 0.003;
/// A sample can be wrong about orders whose costs are this close.
const MARGIN: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum TimePlace {
    NewestFirst,
    OldestFirst,
    /// Ahead of the keys, oldest first.
    Leading,
}

/// A point in the space that a search explores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Order {
    /// Positions in [`super::keys::Keys`].
    keys: Vec<usize>,
    /// Whether `timeseries_id` follows the keys.
    id: bool,
    time: TimePlace,
}

impl Order {
    fn new(keys: Vec<usize>, id: bool, time: TimePlace) -> Self {
        Self { keys, id, time }
    }

    /// The orders that end earlier, lack one key, or differ in `timeseries_id` or in time.
    fn reshapings(&self) -> Vec<Self> {
        use TimePlace::*;
        let Self { keys, id, time } = self;
        let mut orders = vec![Self::new(keys.clone(), !id, *time)];
        orders.extend([NewestFirst, OldestFirst, Leading].map(|t| Self::new(keys.clone(), *id, t)));
        for at in 0..keys.len() {
            orders.push(Self::new(
                [&keys[..at], &keys[at + 1..]].concat(),
                *id,
                *time,
            ));
            orders.extend([false, true].map(|id| Self::new(keys[..at].to_vec(), id, *time)));
        }
        orders
    }
}

struct Ranked {
    score: Score,
    cost: f64,
    descended: bool,
}

struct Search<'a> {
    sample: Sample,
    judge: &'a Judge<'a>,
    queried: Vec<String>,
    has_ids: bool,
    ranked: IndexMap<Order, Ranked>,
    at_once: usize,
    job: &'a Job,
}

/// What a search found.
pub(super) struct Found {
    /// The schemas to measure.
    pub leaders: Vec<SortSchema>,
    /// The preset for this kind of table.
    pub preset: Option<SortSchema>,
    pub orders_tried: usize,
}

/// Ranks orders on a sample of the bench's earlier windows.
pub(super) fn search(bench: &Bench, judge: &Judge) -> Result<Found> {
    let (columns, job) = (bench.index.columns.schema(), bench.job);
    let queries = if judge.weighs_reads {
        bench.queries
    } else {
        &[]
    };
    let queried = queried_columns(queries, &columns);
    let has = |column: &SchemaColumn| columns.index_of(&column.name).is_ok();
    let preset = SortSchema::parse(Signal::of(&columns).preset())?;
    let tags = &preset.columns()[..preset.columns().len() - 1];
    let preset = tags.iter().any(has).then(|| preset.clone());
    let known = (preset.iter().chain(judge.present)).flat_map(|schema| schema.sort_columns());
    let favoured = (queried.iter().cloned())
        .chain(known.map(|column| column.name.clone()))
        .chain(SERVICES.map(String::from));
    let sample = Sample::of(bench, queries, &favoured.collect::<Vec<_>>())?;
    let mut search = Search {
        at_once: bench.windows.run_bytes / (sample.work.0 * 8),
        has_ids: true,
        sample,
        judge,
        queried,
        ranked: IndexMap::new(),
        job,
    };
    // Rows whose metric type is unknown have no id, and can still be sorted by their tags.
    let by_id = SortSchema::new(&[SchemaColumn::new(names::TIMESERIES_ID)], &[])?;
    let by_id = search.sample.index.sorted_by(&by_id);
    search.has_ids = (search.sample.tables.iter()).all(|table| by_id.sort(table, job).is_ok());
    search.run(preset.as_ref())?;
    if search.ranked.is_empty() {
        return Err(Error::Argument(
            "the data has no tag and no time column to sort by; give schemas, tags= or time_column="
                .into(),
        ));
    }
    Ok(Found {
        leaders: search.leaders(),
        preset: preset.filter(|preset| search.has_ids || !preset.contains(names::TIMESERIES_ID)),
        orders_tried: search.ranked.len(),
    })
}

impl Search<'_> {
    fn run(&mut self, preset: Option<&SortSchema>) -> Result<()> {
        let seeds = self.seeds(preset);
        self.rank(seeds)?;
        // A descent from an order that mixes series seldom finds the way to one that parts them.
        let (orders, has_series) = (self.by_cost(), self.sample.has_series);
        let keys = &mut self.sample.keys;
        let complete = (orders.iter()).find(|order| has_series && keys.are_complete(&order.keys));
        if let Some(first) = complete.or(orders.first()) {
            self.descend(first.clone(), usize::MAX)?;
        }
        let budget = (RANKING_WORK / self.sample.work.0).min(MAX_ORDERS);
        while self.ranked.len() < budget
            && let Some(next) = (self.by_cost().into_iter()).find(|o| !self.ranked[o].descended)
        {
            self.descend(next, budget)?;
        }
        // Whichever order leads now, it may do as well with less.
        if let Some(best) = self.by_cost().first() {
            self.rank(best.reshapings())?;
            // It may also do nearly as well with the metric first, which queries gain from.
            let name = self.sample.keys.find(names::METRIC_NAME);
            let keys: Vec<_> = name.into_iter().chain(best.keys.iter().copied()).collect();
            let times = [TimePlace::NewestFirst, TimePlace::OldestFirst];
            self.rank(
                times
                    .map(|time| Order::new(keys.clone(), best.id, time))
                    .into(),
            )?;
        }
        Ok(())
    }

    fn seeds(&mut self, preset: Option<&SortSchema>) -> Vec<Order> {
        let keys = &mut self.sample.keys;
        let name: Vec<_> = keys.find(names::METRIC_NAME).into_iter().collect();
        let mut lists = vec![Vec::new(), name.clone(), keys.coarse_to_fine()];
        if self.sample.has_series {
            let named = keys.completed(name.clone());
            let name_last = [&named[name.len()..], &name].concat();
            lists.extend([
                named,
                name_last,
                [name.clone(), keys.coarse_to_fine()].concat(),
            ]);
        }
        for schema in preset.into_iter().chain(self.judge.present) {
            let columns = schema.sort_columns().iter();
            lists.push(columns.filter_map(|key| keys.find(&key.name)).collect());
        }
        let newest_first = |keys| Order::new(keys, false, TimePlace::NewestFirst);
        let mut orders: Vec<_> = lists.into_iter().map(newest_first).collect();
        orders.push(Order::new(name.clone(), true, TimePlace::NewestFirst));

        // Every order of one or two of the columns that queries use, alone and completed.
        let queried = self.queried.iter().filter_map(|column| keys.find(column));
        let used: IndexSet<_> = queried.take(4).chain(name).collect();
        for &first in used.iter().filter(|_| self.judge.weighs_reads) {
            for &second in &used {
                let pair = keys.effective([first, second]);
                orders.push(newest_first(keys.completed(pair.clone())));
                orders.push(Order::new(pair.clone(), false, TimePlace::OldestFirst));
                orders.push(newest_first(pair));
            }
        }
        orders
    }

    /// Stops early once `limit` orders are ranked.
    fn descend(&mut self, mut best: Order, limit: usize) -> Result<()> {
        self.ranked[&best].descended = true;
        let mut pool: Vec<_> = (0..self.sample.keys.len()).collect();
        let mut position = 0;
        while position <= best.keys.len().min(MAX_KEYS - 1) && self.ranked.len() < limit {
            let (before, after) = best.keys.split_at(position);
            pool.retain(|key| !before.contains(key));
            let with = |&key: &usize| [before, &[key], after].concat();
            let moves = pool
                .iter()
                .map(|key| Order::new(with(key), best.id, best.time));
            let moves = self.rank(moves.collect())?;
            let mut tried: Vec<_> = pool.iter().copied().zip(&moves).collect();
            tried.sort_by(|a, b| self.cost(a.1).total_cmp(&self.cost(b.1)));
            let promising = tried.iter().map(|(key, _)| *key).take(PROMISING);
            let next: IndexSet<_> = promising.chain(after.iter().copied().take(3)).collect();
            pool = next.into_iter().collect();
            best = self.cheapest(best, moves);
            position += 1;
        }
        while self.ranked.len() < limit {
            let moves = self.rank(best.reshapings())?;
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
        let orders: Vec<_> = orders.into_iter().map(|o| self.plainest(o)).collect();
        let fresh = (orders.iter()).filter(|order| !self.ranked.contains_key(*order));
        let unmeasured = |order| {
            let score = Score {
                schema: self.schema_of(order)?,
                size_bytes: 0,
                bytes_read: None,
            };
            Some((order, score))
        };
        let mut fresh: IndexMap<_, _> = fresh.filter_map(unmeasured).collect();
        let (sample, job) = (&self.sample, self.job);
        let measure = |score: &mut Score| {
            let (index, mut splits) = (sample.index.sorted_by(&score.schema), Vec::new());
            for table in &sample.tables {
                splits.extend(index.write(index.sort(table, job)?, 0.0, job)?);
            }
            let reads = read(&index, &splits, &sample.queries, job)?;
            score.size_bytes = splits.iter().map(|split| split.metadata.size_bytes).sum();
            score.bytes_read = mean_read(&sample.queries, reads.iter().map(|r| r.bytes_read));
            Ok(())
        };
        job.parallel(|| in_turn(fresh.values_mut(), self.at_once, measure))?;
        for (order, score) in fresh {
            let is_unusual = order.time != TimePlace::NewestFirst;
            let columns = score.schema.sort_columns().len() as f64 + 0.2 * f64::from(is_unusual);
            let ranked = Ranked {
                cost: self.judge.cost(&score) + COST_PER_COLUMN * columns,
                score,
                descended: false,
            };
            self.ranked.insert(order.clone(), ranked);
        }
        job.progress("searching", "orders", self.ranked.len() as u64, None);
        Ok(orders)
    }

    fn plainest(&mut self, order: Order) -> Order {
        let keys = self.sample.keys.effective(order.keys);
        let id = order.id && self.has_ids && !self.sample.keys.are_complete(&keys);
        let time = match order.time {
            _ if self.sample.index.columns.time.is_none() => TimePlace::NewestFirst,
            TimePlace::Leading if keys.is_empty() && !id => TimePlace::OldestFirst,
            other => other,
        };
        Order { keys, id, time }
    }

    /// Queried columns that do not sort become metadata-only. `None` if nothing sorts.
    fn schema_of(&self, order: &Order) -> Option<SortSchema> {
        let keys = order.keys.iter().map(|&key| self.sample.keys.name(key));
        let id = order.id.then_some(names::TIMESERIES_ID);
        let mut columns: Vec<_> = keys.chain(id).map(SchemaColumn::new).collect();
        if let Some(time) = &self.sample.index.columns.time {
            let (name, descending) = (time.name.clone(), order.time == TimePlace::NewestFirst);
            let at = match order.time {
                TimePlace::Leading => 0,
                _ => columns.len(),
            };
            columns.insert(at, SchemaColumn { name, descending });
        }
        let sorted = SortSchema::new(&columns, &[]).ok()?;
        let unlisted = self.queried.iter().filter(|name| !sorted.contains(name));
        let unlisted: Vec<_> = unlisted.map(SchemaColumn::new).collect();
        Some(SortSchema::new(&columns, &unlisted).unwrap_or(sorted))
    }

    fn cost(&self, order: &Order) -> f64 {
        (self.ranked.get(order)).map_or(f64::INFINITY, |ranked| ranked.cost)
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

    /// The sample's choice, and its choice among the orders that begin with the metric or service,
    /// or else otherwise. As far as the budget goes, other kinds and the next cheapest follow.
    fn leaders(&self) -> Vec<SortSchema> {
        let (orders, judge) = (self.by_cost(), self.judge);
        let scores = orders.iter().map(|order| self.ranked[order].score.clone());
        let scores: Vec<_> = scores.collect();
        let schema = |at: usize| &scores[at].schema;
        let best = judge.pick(&scores, |_| true);
        let is_other = |at: usize, of: usize| Judge::kind(schema(at)) != Judge::kind(schema(of));
        let other = judge.pick(&scores, |at| is_other(at, best));
        let by_metric = |at: usize| Judge::kind(schema(at)) == names::METRIC_NAME;
        let prunes = match (0..scores.len()).any(by_metric) {
            true => judge.pick(&scores, by_metric),
            false => judge.pick(&scores, |at| Judge::prunes(schema(at))),
        };
        let mut chosen = IndexSet::from([
            best,
            if is_other(prunes, best) {
                prunes
            } else {
                other
            },
        ]);
        let short = judge.pick(&scores, |at| judge.is_short(schema(at)));
        chosen.extend(Some(short).filter(|_| !judge.is_short(schema(best))));

        let mut count = (FINALS_WORK / self.sample.work.1).min(MAX_FINALISTS);
        let mut next = vec![
            other,
            0,
            judge.pick(&scores, |at| is_other(at, best) && is_other(at, other)),
        ];
        if judge.weighs_reads {
            count = count.max(QUERY_FINALISTS) * 3 / 2;
            next.extend(
                (0..orders.len())
                    .filter(|&at| orders[at].keys.len() <= 2)
                    .take(count / 2),
            );
        }
        // Orders that tie on a sample mostly tie on all rows, so those that differ more go first.
        let cost = |at: usize| judge.cost(&scores[at]);
        let close = (0..orders.len()).filter(|&at| cost(at) < cost(0) + MARGIN);
        let mut distinct: Vec<_> = close.clone().collect();
        distinct.dedup_by(|a, b| !is_other(*a, *b) && (cost(*a) - cost(*b)).abs() < TIE / 4.0);
        for at in next.into_iter().chain(distinct).chain(close) {
            if chosen.len() < count {
                chosen.insert(at);
            }
        }
        chosen.into_iter().map(|at| schema(at).clone()).collect()
    }
}
