//! Compaction and gc, beside the commits.

use std::time::{Duration, Instant};

use super::store::RowStore;
use crate::core::executor::InProcess;
use crate::core::job::catch_panic;
use crate::index::{Committed, CompactOptions, CompactTask, Index};
use crate::serve::shared::Shared;
use crate::{Error, Job, Result};

/// How many of the latest requests are known if they come again.
const REMEMBERED_REQUESTS: u64 = 50_000;
/// The memory of a merge, which is what sets the server's peak.
const MERGE_BYTES: usize = 128 << 20;
const TICK: Duration = Duration::from_millis(250);
/// After how many commits there may be a tier to merge.
const TIER_COMMITS: u64 = 16;
/// What the tiers leave is compacted after so long without a commit, or else so often.
const QUIET: Duration = Duration::from_secs(10);
const COMPACTION_INTERVAL: Duration = Duration::from_secs(1800);
/// gc runs so many times in each grace period.
const COLLECTIONS_PER_GRACE: u32 = 12;

/// Works until `job` is stopped. A round that fails is logged, and the next one tries again.
pub(super) fn keep_up(store: &RowStore, grace: Duration, shared: &Shared, job: &Job) {
    let counts = &store.counts;
    let attempt = |what: &str, index: &Index, work: &dyn Fn(&Index) -> Result<()>| {
        match catch_panic(|| work(index)) {
            Ok(()) | Err(Error::Interrupted) => {}
            Err(error) => {
                counts.upkeep_failures.add(1);
                shared.log(format!("{what} failed in {}: {error}", index.location()));
            }
        }
        (job.take_warnings().into_iter()).for_each(|warning| shared.log(warning));
    };
    // A secondary index gets the same small splits.
    let everywhere = |what: &str, work: &dyn Fn(&Index) -> Result<()>| {
        let secondaries = store.fanout.iter().flat_map(|fanout| fanout.open_indexes());
        (std::iter::once(&store.index).chain(secondaries)).for_each(|i| attempt(what, i, work));
    };
    // An earlier run may have left deliveries behind.
    attempt("delivery", &store.index, &|_| {
        store.tell_fanout(&Committed::default(), false, job)
    });
    let started = Instant::now();
    let (mut seen, mut tiered, mut compacted, mut forgotten) = (0, 0, 0, None);
    let (mut seen_at, mut compacted_at, mut collected_at) = (started, started, started);
    // A server that is restarted often must collect too.
    let mut collection_interval = QUIET.min(grace / COLLECTIONS_PER_GRACE);
    while job.sleep(TICK).is_ok() {
        let (commits, requests) = (counts.commits.get(), counts.requests_stored.get());
        if commits != seen {
            (seen, seen_at) = (commits, Instant::now());
        }
        let is_due = seen_at.elapsed() >= QUIET || compacted_at.elapsed() >= COMPACTION_INTERVAL;
        if commits >= tiered + TIER_COMMITS {
            everywhere("compaction", &|index| index.compact_tiers(MERGE_BYTES, job));
            tiered = commits;
        }
        if commits > compacted && is_due {
            everywhere("compaction", &|index| compact(index, job));
            (compacted, compacted_at) = (commits, Instant::now());
        }
        if forgotten.is_none_or(|before| requests >= before + REMEMBERED_REQUESTS / 10) {
            let forget = |index: &Index| index.forget_requests(REMEMBERED_REQUESTS as usize, job);
            attempt("gc", &store.index, &forget);
            forgotten = Some(requests);
        }
        if collected_at.elapsed() >= collection_interval {
            everywhere("gc", &|index| index.gc(grace, job).map(drop));
            let sum = |_: &Index| {
                store
                    .fanout
                    .iter()
                    .try_for_each(|it| it.sum_deliveries(job))
            };
            attempt("gc", &store.index, &sum);
            collected_at = Instant::now();
            collection_interval = (grace / COLLECTIONS_PER_GRACE).max(4 * TICK);
        }
    }
}

fn compact(index: &Index, job: &Job) -> Result<()> {
    let mut here = InProcess::new(|task: &CompactTask, _, job| task.run(index, job));
    let options = CompactOptions {
        merge_memory_bytes: Some(MERGE_BYTES),
        ..CompactOptions::default()
    };
    (index.compact(options, &mut here, job)).map(drop)
}
