//! Telling that a primary has sent an append a second time.
//!
//! A restore or a repair makes the primary forget an append, so that it can be made again, and the
//! new splits have new ids. A secondary therefore keeps a mark of each append that it takes. It is a
//! content mark, so a restore of the secondary takes it back along with the rows.

use std::collections::HashSet;

use super::catalog::commit::{Commit, Mark, MarkKind};
use super::{Delivery, Index};
use crate::{Job, Result};

/// What a secondary makes of the splits that it is sent.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The splits of the appends that it does not have, and of all other commits.
    pub split_ids: Vec<String>,
    /// The marks of those appends, and those that count each repeated split as adopted.
    pub marks: Vec<Mark>,
}

/// What an append has in common with its repeats, and with no other commit.
fn append_key(commit: &Commit) -> Option<String> {
    let mark = |kind| commit.marks.iter().find(|mark| mark.kind == kind);
    let name = match mark(MarkKind::Batch) {
        Some(batch) => format!("{}/{}", batch.value.as_str()?, batch.key),
        None => mark(MarkKind::Content)?.key.clone(),
    };
    Some(format!("from/{}/{name}", commit.index_uid))
}

impl Index {
    /// Sorts out the `splits` of whole commits of `from`, which come oldest first.
    pub(super) fn arrivals(&self, from: &Self, splits: &[Delivery], job: &Job) -> Result<Arrivals> {
        let mut sent = Vec::new();
        for splits in splits.chunk_by(|a, b| a.commit == b.commit) {
            let number = splits[0].commit;
            let commits = from.commits(number..=number, job)?;
            sent.push((splits, commits.first().and_then(append_key)));
        }
        self.read(job, |transaction| {
            let (mut arrivals, mut seen) = (Arrivals::default(), HashSet::new());
            for (splits, key) in &sent {
                let (number, mut new) = (splits[0].commit, Vec::new());
                for split in *splits {
                    let adopted = transaction.mark(MarkKind::Adopted, &split.split_id)?;
                    new.extend(adopted.is_none().then_some(split));
                }
                if let Some(key) = key.as_ref().filter(|_| !new.is_empty()) {
                    // A redirect may bring one commit in several parts.
                    let earlier = transaction.mark(MarkKind::Content, key)?;
                    if earlier.is_some_and(|mark| mark.value != number) || !seen.insert(key) {
                        let mark = |own: &Delivery| {
                            Mark::new(MarkKind::Adopted, &own.split_id, own.num_rows)
                        };
                        arrivals.marks.extend(new.into_iter().map(mark));
                        continue;
                    }
                    (arrivals.marks).push(Mark::new(MarkKind::Content, key, number));
                }
                (arrivals.split_ids).extend(new.iter().map(|own| own.split_id.clone()));
            }
            Ok(arrivals)
        })
    }
}
