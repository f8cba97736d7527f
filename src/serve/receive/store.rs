//! Storing the rows of several requests in one commit, each of them once.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use http::StatusCode;

use super::counts::RowCounts;
use crate::core::job::catch_panic;
use crate::fanout::Fanout;
use crate::index::{AppendOptions, Committed, DeliveryState, Index};
use crate::model::{names, unite};
use crate::serve::metrics::Exposition;
use crate::serve::refusal::Refusal;
use crate::{Error, Job, Result, Table};

/// The rows of one request, and the id that it shares only with its repeats.
pub(super) struct RequestRows {
    pub id: String,
    pub rows: RecordBatch,
}

pub(super) type Verdict = Result<(), Refusal>;

pub(super) struct RowStore {
    pub index: Index,
    pub fanout: Option<Arc<Fanout>>,
    pub counts: RowCounts,
}

/// Whether the rows are at fault, so that they would fail again. Anything else may be mended, and
/// the sender must keep its rows until then.
fn blames_rows(error: &Error) -> bool {
    use Error::*;
    matches!(error, Data(_) | Limit(_) | DuplicateSample(_) | Rejected(_))
}

/// The answer to a request that `error` has kept from being stored.
pub(super) fn refusal_of(error: &Error) -> Refusal {
    match error {
        Error::Limit(_) => Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()),
        Error::Internal(_) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        _ if blames_rows(error) => Refusal::new(StatusCode::BAD_REQUEST, error.to_string()),
        _ => try_later(error.to_string()),
    }
}

/// Not 429, at which Prometheus drops its samples unless it is told otherwise.
pub(super) fn try_later(message: String) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
}

impl RowStore {
    /// Gives each request's verdict. If the rows of one cannot be stored, each half is tried by
    /// itself, so that no request fails for another.
    pub fn store(&self, requests: &[RequestRows], job: &Job) -> Vec<Verdict> {
        let counts = &self.counts;
        let rows: u64 = requests.iter().map(|r| r.rows.num_rows() as u64).sum();
        let verdict = match catch_panic(|| self.commit(requests, job)) {
            Ok(committed) => {
                let stored = committed.splits.iter().map(|split| split.num_rows).sum();
                counts.stored.add(stored);
                counts.repeated.add(rows - stored);
                let told = catch_panic(|| self.tell_fanout(&committed, stored < rows, job));
                told.map_err(|error| try_later(error.to_string()))
            }
            Err(error)
                if requests.len() > 1
                    && (blames_rows(&error) || matches!(error, Error::Internal(_))) =>
            {
                let halves = requests.chunks(requests.len().div_ceil(2));
                return halves.flat_map(|half| self.store(half, job)).collect();
            }
            Err(error) => {
                counts.refused.add(rows);
                Err(refusal_of(&error))
            }
        };
        vec![verdict; requests.len()]
    }

    pub fn metrics(&self, out: &mut Exposition) {
        self.counts.write(out);
        let name = "sortsplit_rows_owed";
        let states = [DeliveryState::Pending, DeliveryState::Rejected];
        let destinations = self.index.owed_to();
        if !destinations.is_empty() {
            out.family(
                name,
                "gauge",
                "Rows of splits that a secondary has yet to take.",
            );
        }
        for destination in destinations {
            if let Ok(owed) = self
                .index
                .deliveries(Some(destination), &states, &Job::new(None))
            {
                let rows: u64 = owed.iter().map(|split| split.num_rows).sum();
                out.sample(name, &[("destination", destination)], rows as f64);
            }
        }
    }

    /// Starts the deliveries of a commit or, in a joined fan-out, makes them.
    pub fn tell_fanout(&self, committed: &Committed, repeated: bool, job: &Job) -> Result<()> {
        let committed = Committed {
            repeated,
            ..committed.clone()
        };
        (self.fanout.iter()).try_for_each(|fanout| fanout.committed(&committed, job))
    }

    fn commit(&self, requests: &[RequestRows], job: &Job) -> Result<Committed> {
        let ids: Vec<_> = requests.iter().map(|request| request.id.clone()).collect();
        loop {
            let mut seen = HashSet::new();
            let new = requests.iter().zip(self.index.has_requests(&ids, job)?);
            let new = new.filter(|(request, is_stored)| !is_stored && seen.insert(&request.id));
            let (request_ids, batches): (Vec<_>, Vec<_>) = new
                .map(|(new, _)| (new.id.clone(), new.rows.clone()))
                .unzip();
            let count = request_ids.len() as u64;
            if count == 0 {
                return Ok(Committed::default());
            }
            let options = AppendOptions {
                request_ids,
                ..AppendOptions::default()
            };
            let mut appender = self.index.appender(options, job)?;
            let table = unite(batches, |union| union)?;
            appender.append(with_time_named(table, appender.time_column())?, job)?;
            let committed = appender.commit(job)?;
            // Otherwise another server of this index has just stored one of the requests.
            if !committed.repeated {
                self.counts.commits.add(1);
                self.counts.requests_stored.add(count);
                return Ok(committed);
            }
        }
    }
}

/// `table`, with its times under the name that the index has for them.
fn with_time_named(table: Table, name: Option<&str>) -> Result<Table> {
    let Some(name) = name.filter(|name| *name != names::TIMESTAMP) else {
        return Ok(table);
    };
    let fields = table
        .schema
        .fields()
        .iter()
        .map(|field| match field.name() {
            own if own == names::TIMESTAMP => Field::clone(field).with_name(name),
            _ => Field::clone(field),
        });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let renamed = |batch: RecordBatch| RecordBatch::try_new(schema.clone(), batch.into_parts().1);
    let batches = table.batches.into_iter().map(renamed);
    Ok(Table::new(
        schema.clone(),
        batches.collect::<Result<_, _>>()?,
    ))
}
