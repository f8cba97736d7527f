//! Hashing files, whose content is their identity.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use crate::source::SourceFile;
use crate::storage::StorageOptions;
use crate::{Job, Result};

/// A digest is the BLAKE3 hash of the hashes of pieces of this size, so threads can share a file.
const DIGEST_PIECE_BYTES: u64 = 1 << 20;

/// Each file's digest, or why it has none. `progress` is told how many bytes have been read.
pub(super) fn digests(
    files: &[SourceFile],
    storage: &StorageOptions,
    progress: &(dyn Fn(u64) + Sync),
    job: &Job,
) -> Result<Vec<Result<String, String>>> {
    let done = AtomicU64::new(0);
    let advance = |bytes| progress(done.fetch_add(bytes, Relaxed) + bytes);
    let each = |file| digest(file, storage, &advance, job).map_err(|error| error.to_string());
    job.parallel(|| Ok(files.par_iter().map(each).collect()))
}

fn digest(
    file: &SourceFile,
    storage: &StorageOptions,
    advance: &(dyn Fn(u64) + Sync),
    job: &Job,
) -> Result<String> {
    let object = file.location(storage)?.open_sized(file.size_bytes, job)?;
    // An object store is asked for several pieces at a time.
    let step = if object.is_local() {
        DIGEST_PIECE_BYTES
    } else {
        8 * DIGEST_PIECE_BYTES
    };
    let hashes = (0..object.size().div_ceil(step))
        .into_par_iter()
        .map(|number| {
            job.check()?;
            let bytes = object.read(number * step..object.size().min((number + 1) * step))?;
            advance(bytes.len() as u64);
            Ok(bytes
                .chunks(DIGEST_PIECE_BYTES as usize)
                .flat_map(|piece| *blake3::hash(piece).as_bytes())
                .collect())
        });
    Ok(
        blake3::hash(&hashes.collect::<Result<Vec<Vec<u8>>>>()?.concat())
            .to_hex()
            .to_string(),
    )
}
