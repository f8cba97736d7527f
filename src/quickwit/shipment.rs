//! Getting the rows of one split into Quickwit, exactly once.
//!
//! Its parts are uploaded and staged, a [`Receipt`] is stored, and one call publishes them all.
//! Three things keep a repeat from doubling rows. The same rows get the same id, which Quickwit
//! publishes only once. The receipt says which ids to look for. And where merges on either side
//! have replaced the ids, the samples themselves are compared.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use ulid::Ulid;
use xxhash_rust::xxh3::Xxh3;

use super::keys::values_of;
use super::kind::SplitKind;
use super::metastore::{ListedMetadata, Listing, SplitState};
use super::receipt::{Part, Receipt, time_digits};
use super::samples::{lacking, samples_of};
use super::server::QuickwitIndex;
use super::staging::{now, parse_uid};
use crate::model::{is_sketch, names};
use crate::sort::Sorted;
use crate::split::read::{ParquetFile, Query};
use crate::split::{self, SplitMetadata};
use crate::storage::{Object, Retrier};
use crate::{Error, Job, Result};

/// Rows on their way.
pub struct Shipment<'a> {
    /// Where they go.
    pub to: &'a QuickwitIndex,
    /// The split that has them.
    pub split: Object,
    /// Which of its rows are meant, if not all.
    pub query: Option<&'a Query>,
    /// The receipt of an earlier try, which may have ended before or after publishing.
    pub earlier: Option<&'a Receipt>,
    /// Whether they may have been sent before, without a receipt.
    pub may_be_repeat: bool,
    /// Whether a split of Quickwit's is known to hold other rows, and so need not be read.
    pub holds_others: &'a dyn Fn(&str) -> Result<bool>,
    /// The call that this is part of.
    pub job: &'a Job,
}

/// One try at a shipment, up to the staging.
struct Packing<'a> {
    shipment: &'a Shipment<'a>,
    source: &'a SplitMetadata,
    listing: Listing,
    /// Whether the file can go as it is, under its own id.
    is_copy: bool,
    receipt: Receipt,
    /// The parts that are not published yet, each with the JSON that stages it.
    due: Vec<(Part, String)>,
}

impl Shipment<'_> {
    /// Publishes the rows that Quickwit lacks. `keep` stores the receipt before that, for the next
    /// try. After [`Error::Rejected`] nothing was published.
    pub fn deliver(&self, keep: &mut dyn FnMut(&Receipt) -> Result<()>) -> Result<Receipt> {
        let name = self.split.location().to_string();
        let file = ParquetFile::from_object(self.split.clone(), name)?;
        let staged = match self.stage(&file, true) {
            // Another process has just published it, or another index of the server has the id.
            Err(Error::Conflict(_)) => self.stage(&file, false),
            staged => staged,
        };
        let (receipt, mut due) = staged.map_err(|error| match error {
            Error::Data(why) | Error::Schema(why) | Error::Limit(why) => Error::Rejected(why),
            other => other,
        })?;
        if due.is_empty() {
            return Ok(receipt);
        }
        keep(&receipt)?;
        let (metastore, secs) = (
            &self.to.metastore,
            self.to.windows_of(file.split_metadata()?),
        );
        let mut has_asked = false;
        Retrier::default().run(self.job, || {
            if std::mem::replace(&mut has_asked, true) {
                let listing = metastore.list(Some(&secs), self.job)?;
                due.retain(|part| !receipt.was_published(part, &listing));
            }
            if due.is_empty() {
                return Ok(());
            }
            let ids = due.iter().map(|part| part.split_id.clone()).collect();
            metastore
                .publish(ids, self.job)
                .map_err(|error| match error {
                    // This is also the answer if an earlier request has got through since.
                    Error::NotFound(message) | Error::Conflict(message) => Error::Transient {
                        message,
                        retry_after: None,
                    },
                    other => other,
                })
        })?;
        Ok(receipt)
    }

    /// Uploads and stages. Gives the receipt, and those of its parts that are to be published.
    fn stage(&self, file: &ParquetFile, may_keep_id: bool) -> Result<(Receipt, Vec<Part>)> {
        let (to, source, job) = (self.to, file.split_metadata()?, self.job);
        let (index_uid, secs) = (&to.metastore.index_uid, to.windows_of(source));
        let listing = Retrier::default().run(job, || to.metastore.list(Some(&secs), job))?;
        let mut receipt = Receipt {
            index_uid: index_uid.clone(),
            staged_at_secs: now().as_secs(),
            ..Receipt::default()
        };
        if let Some(earlier) = self.earlier.filter(|own| own.index_uid == *index_uid) {
            receipt.parts.clone_from(&earlier.parts);
            (receipt.parts).retain(|part| earlier.was_published(part, &listing));
            if receipt.parts == earlier.parts && earlier.rows_expired == 0 {
                return Ok((earlier.clone(), Vec::new()));
            }
        }
        let kind = SplitKind::holding(is_sketch(&file.schema()));
        (kind.check_index(parse_uid(index_uid)?.0)).map_err(|e| Error::Rejected(e.to_string()))?;
        to.check_fit(source)?;
        let mut packing = Packing {
            shipment: self,
            source,
            is_copy: self.query.is_none()
                && source.quickwit_summary().is_some()
                && source.unmergeable_column().is_none()
                && match listing.state(&source.split_id) {
                    Some(state) => state != SplitState::MarkedForDeletion,
                    None => may_keep_id,
                },
            listing,
            receipt,
            due: Vec::new(),
        };
        if !packing.try_copy()? {
            for load in to.loads(source, self.query.unwrap_or(&Query::default())) {
                let windows = to.convert(file, &load, job)?;
                windows
                    .iter()
                    .try_for_each(|rows| packing.add_window(rows))?;
            }
        }
        let (due, staged): (Vec<_>, Vec<_>) = packing.due.into_iter().unzip();
        Retrier::default().run(job, || to.metastore.stage(&staged, job))?;
        Ok((packing.receipt, due))
    }
}

impl Packing<'_> {
    /// The published splits that may hold samples of these metrics and seconds.
    fn rivals(&self, names: &BTreeSet<String>, secs: Range<u64>) -> Result<Vec<&ListedMetadata>> {
        let mut rivals = Vec::new();
        for other in self.listing.published() {
            if other.time_range.start_secs < secs.end
                && secs.start < other.time_range.end_secs
                && other.metric_names.iter().any(|name| names.contains(name))
                && !(self.shipment.holds_others)(&other.split_id)?
            {
                rivals.push(other);
            }
        }
        Ok(rivals)
    }

    /// Adds the file as it is, if that takes no look at its rows. Says whether it did.
    fn try_copy(&mut self) -> Result<bool> {
        let summary = self.source.quickwit_summary().filter(|_| self.is_copy);
        let times = (self.source.time.as_ref()).and_then(|time| time.min.zip(time.max));
        let Some((summary, (first, last))) = summary.zip(times) else {
            return Ok(false);
        };
        let part = Part {
            split_id: self.source.split_id.clone(),
            window_start: summary.window_start,
            end_secs: last as u64 + 1,
            rows: self.source.num_rows,
        };
        let secs = first as u64..part.end_secs;
        if self.is_published(&part) || self.rivals(&summary.metric_names, secs)?.is_empty() {
            return self.add(part, None).map(|()| true);
        }
        Ok(false)
    }

    /// Adds those of a window's rows that Quickwit lacks.
    fn add_window(&mut self, all: &Sorted) -> Result<()> {
        let Shipment { to, job, .. } = self.shipment;
        let (mut part, start_secs) = self.part_for(all)?;
        let mut earlier = self.receipt.parts.iter();
        if let Some(done) = earlier.find(|own| own.window_start == part.window_start) {
            self.receipt.rows_held += part.rows.saturating_sub(done.rows);
            return Ok(());
        }
        let mut rows = all.clone();
        if !self.is_published(&part) {
            let names = values_of(all, names::METRIC_NAME);
            let files = self.open(&self.rivals(&names, start_secs..part.end_secs)?)?;
            if !files.is_empty() {
                rows = lacking(all, &files, to.metastore.kind, job)?;
            }
        }
        let held = (all.num_rows() - rows.num_rows()) as u64;
        self.receipt.rows_held += held;
        if held == part.rows {
            return Ok(());
        } else if held > 0 {
            part = self.part_for(&rows)?.0;
        } else if self.is_copy && !self.is_published(&part) {
            part.split_id.clone_from(&self.source.split_id);
            return self.add(part, None);
        }
        self.add(part, Some(&rows))
    }

    /// New rows need not wait for another's split that has lost its file. Rows that may be in it do.
    fn open(&self, rivals: &[&ListedMetadata]) -> Result<Vec<ParquetFile>> {
        let shipment = self.shipment;
        let is_new = shipment.earlier.is_none() && !shipment.may_be_repeat;
        let open = |rival: &&ListedMetadata| match ParquetFile::open(
            &shipment.to.file(&rival.split_id),
            shipment.job,
        ) {
            Err(Error::NotFound(_)) if is_new => None,
            Err(Error::NotFound(cause)) => Some(Err(Error::Transient {
                message: format!(
                    "cannot tell whether a split of Quickwit's has these rows ({cause}); try \
                         again, as it may just have been merged"
                ),
                retry_after: None,
            })),
            opened => Some(opened),
        };
        rivals.iter().filter_map(open).collect()
    }

    /// The part that these rows of one window make, and their first second. Its id follows from
    /// the samples. It differs between indexes, since a server has each id only once.
    fn part_for(&self, rows: &Sorted) -> Result<(Part, u64)> {
        let (to, source_id) = (self.shipment.to, &self.source.split_id);
        let samples = samples_of(rows, to.metastore.kind)?;
        let secs = || samples.iter().map(|[_, secs, _]| secs.cast_unsigned());
        let (first, last) = secs().min().zip(secs().max()).unwrap_or_default();
        let mut hasher = Xxh3::new();
        hasher.update(bytemuck::cast_slice(&samples));
        hasher.update(source_id.as_bytes());
        hasher.update(parse_uid(&to.metastore.index_uid)?.0.as_bytes());
        let split_id = loop {
            let ulid = Ulid::from(hasher.digest128()).to_string().to_lowercase();
            let (prefix, time) = (to.metastore.kind.split_prefix(), time_digits(source_id));
            let id = format!("{prefix}{time}{}", &ulid[time.len()..]);
            match self.listing.state(&id) {
                Some(SplitState::MarkedForDeletion) => hasher.update(b"again"),
                _ => break id,
            }
        };
        let part = Part {
            split_id,
            window_start: first / to.window_secs * to.window_secs,
            end_secs: last + 1,
            rows: samples.len() as u64,
        };
        Ok((part, first))
    }

    fn is_published(&self, part: &Part) -> bool {
        self.listing.state(&part.split_id) == Some(SplitState::Published)
    }

    /// Uploads a part, which is made of `rows` or else is the source's own file.
    fn add(&mut self, part: Part, rows: Option<&Sorted>) -> Result<()> {
        let Shipment { to, job, .. } = self.shipment;
        if self.is_published(&part) {
            match self.shipment.may_be_repeat {
                true => self.receipt.rows_held += part.rows,
                false => self.receipt.parts.push(part),
            }
            return Ok(());
        }
        if part.end_secs <= to.expired_secs {
            self.receipt.rows_expired += part.rows;
            return Ok(());
        }
        let (file, mut bytes) = (to.file(&part.split_id), Vec::new());
        let split = match rows {
            Some(rows) => split::encode(rows, &mut bytes, part.split_id.clone(), &to.options, job)?,
            None => self.source.clone(),
        };
        let mut staged = split.to_quickwit(&to.metastore.index_uid)?;
        let uploaded = file.create(false, job).and_then(|mut upload| {
            match rows {
                Some(_) => upload.write_all(&bytes)?,
                None => self.shipment.split.copy_to(&mut upload)?,
            }
            upload.commit()
        });
        match uploaded {
            // It has the same rows, and may be published by now, so it is never replaced.
            Err(Error::AlreadyExists(_)) => {
                staged = split::read_metadata(&file, job)?.to_quickwit(&to.metastore.index_uid)?;
            }
            uploaded => uploaded?,
        }
        staged["sort_fields"] = to.sort_fields.as_str().into();
        self.due.push((part.clone(), staged.to_string()));
        self.receipt.parts.push(part);
        Ok(())
    }
}
