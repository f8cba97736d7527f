//! Which signal an index takes. A new one takes that of its first request.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::index::{Index, State};
use crate::model::{SortSchema, names};
use crate::source::Signal;
use crate::{Error, Job, Result};

/// The name of the sort schema of an index that `sortsplit serve` made before its signal was known.
const UNDECIDED: &str = "undecided";

/// The sort schema is asked before the columns, which any attribute can add to.
fn signal_of(state: &State) -> Option<Signal> {
    let schema = &state.settings.schema;
    let keys = [
        (names::METRIC_NAME, Signal::Metrics),
        ("operation_name", Signal::Traces),
        ("level", Signal::Logs),
    ];
    let is_chosen = schema.name() != Some(UNDECIDED);
    let named = (keys.iter()).find(|(key, _)| is_chosen && schema.contains(key));
    let has_rows = !state.columns.columns.is_empty();
    (named.map(|(_, signal)| *signal))
        .or_else(|| has_rows.then(|| Signal::of(&state.columns.schema())))
}

#[derive(Default)]
pub(super) struct OwnSignal {
    known: OnceLock<Signal>,
    deciding: Mutex<()>,
}

impl OwnSignal {
    /// Fails unless the index takes `sent`.
    pub fn admit(&self, index: &Index, sent: Signal, job: &Job) -> Result<()> {
        match self.decide(index, sent, job)? {
            own if own == sent => Ok(()),
            own => Err(Error::Data(format!(
                "this index holds {own}, and the request has {sent}; serve another index for those"
            ))),
        }
    }

    fn decide(&self, index: &Index, sent: Signal, job: &Job) -> Result<Signal> {
        let _alone = self.known.get().is_none().then(|| self.deciding.lock());
        if let Some(known) = self.known.get() {
            return Ok(*known);
        }
        let state = index.state(job)?;
        let own = signal_of(&state);
        if own.is_none() && state.settings.schema.name() == Some(UNDECIDED) {
            index.set_schema(&SortSchema::parse(sent.preset())?, job)?;
        }
        Ok(*self.known.get_or_init(|| own.unwrap_or(sent)))
    }
}
