//! A page as one zstd frame, with a checksum, so that every reader notices damage.

use std::cell::RefCell;

use zstd::zstd_safe::zstd_sys::ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush};
use zstd::zstd_safe::zstd_sys::{self as sys, ZSTD_cParameter};
use zstd::zstd_safe::{self, CCtx, CParameter, InBuffer, OutBuffer, ResetDirective};

use super::matches::{MIN_MATCH, WINDOW_LOG, sequences};
use super::raw::RawPage;
use crate::{Error, Job, Result};

thread_local! {
    static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static SEQUENCE_CONTEXT: SequenceContext = SequenceContext::new();
}

fn failed(code: usize) -> Error {
    Error::Internal(format!("zstd: {}", zstd_safe::get_error_name(code)))
}

fn most_bytes(page: &RawPage) -> usize {
    zstd_safe::compress_bound(page.bytes.len()) + 32 * page.cuts().len()
}

/// A frame whose matches zstd searches for. It is cut off soon after `most` bytes.
pub fn searched(
    page: &RawPage,
    settings: &[CParameter],
    step_bytes: usize,
    most: usize,
    job: &Job,
) -> Result<Vec<u8>> {
    let bytes = &page.bytes;
    let mut compressed = Vec::with_capacity(most_bytes(page).min(most.saturating_add(1)));
    let always = [
        CParameter::WindowLog(WINDOW_LOG),
        CParameter::ChecksumFlag(true),
    ];
    CONTEXT.with_borrow_mut(|context| {
        context
            .reset(ResetDirective::SessionAndParameters)
            .map_err(failed)?;
        for &setting in settings.iter().chain(&always) {
            context.set_parameter(setting).map_err(failed)?;
        }
        context
            .set_pledged_src_size(Some(bytes.len() as u64))
            .map_err(failed)?;
        let (mut output, mut start) = (OutBuffer::around(&mut compressed), 0);
        let cuts = page.cuts().iter().filter(|&&cut| cut < bytes.len());
        for (end, directive) in cuts
            .map(|&cut| (cut, ZSTD_e_flush))
            .chain([(bytes.len(), ZSTD_e_end)])
        {
            while end - start > step_bytes {
                job.check()?;
                let mut input = InBuffer::around(&bytes[start..start + step_bytes]);
                context
                    .compress_stream(&mut output, &mut input)
                    .map_err(failed)?;
                if output.pos() > most {
                    return Ok(());
                }
                start += input.pos();
            }
            let mut input = InBuffer::around(&bytes[start..end]);
            while context
                .compress_stream2(&mut output, &mut input, directive)
                .map_err(failed)?
                > 0
            {
                if output.pos() > most {
                    return Ok(());
                }
            }
            start = end;
        }
        Result::<()>::Ok(())
    })?;
    // The room for the worst case would otherwise stay taken until the row group is written.
    Ok(compressed.as_slice().to_vec())
}

/// A frame of the matches between the page's values, each of which has `width` bytes.
pub fn by_value(page: &RawPage, width: usize) -> Result<Vec<u8>> {
    let found = sequences(&page.bytes, width, page.cuts());
    let mut compressed = Vec::with_capacity(most_bytes(page));
    SEQUENCE_CONTEXT.with(|context| context.compress(&page.bytes, &found, &mut compressed))?;
    Ok(compressed.as_slice().to_vec())
}

/// The safe wrapper of zstd has no call that takes sequences.
struct SequenceContext(*mut sys::ZSTD_CCtx);

#[allow(unsafe_code)]
impl SequenceContext {
    fn new() -> Self {
        // SAFETY: It takes nothing, and gives a context or null.
        Self(unsafe { sys::ZSTD_createCCtx() })
    }

    /// Fills `out`, which is empty, up to its capacity.
    fn compress(
        &self,
        bytes: &[u8],
        sequences: &[sys::ZSTD_Sequence],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        use ZSTD_cParameter::*;
        const ENDS_BLOCKS: ZSTD_cParameter = ZSTD_c_experimentalParam11;
        const VALIDATES: ZSTD_cParameter = ZSTD_c_experimentalParam12;
        const REPEATS_DISTANCES: ZSTD_cParameter = ZSTD_c_experimentalParam19;
        let settings = [
            (ZSTD_c_compressionLevel, 1),
            (ZSTD_c_windowLog, WINDOW_LOG as i32),
            (ZSTD_c_checksumFlag, 1),
            (ZSTD_c_minMatch, MIN_MATCH as i32),
            // The table of its own search is cleared for each frame, so it gets the least.
            (ZSTD_c_hashLog, sys::ZSTD_HASHLOG_MIN as i32),
            (ENDS_BLOCKS, 1),
            (VALIDATES, 1),
            (REPEATS_DISTANCES, 1),
        ];
        if self.0.is_null() {
            return Err(Error::Limit("there is no memory left for zstd".into()));
        }
        // SAFETY: The context is live, and only this thread has it. Each pointer comes with its
        // slice's length or capacity. zstd is told to check that the sequences' lengths and distances
        // stay within `bytes`, and returns an error or how many bytes it has written.
        unsafe {
            let checked = |code| match sys::ZSTD_isError(code) {
                0 => Ok(code),
                _ => Err(failed(code)),
            };
            let reset = sys::ZSTD_ResetDirective::ZSTD_reset_session_only;
            checked(sys::ZSTD_CCtx_reset(self.0, reset))?;
            for (parameter, value) in settings {
                checked(sys::ZSTD_CCtx_setParameter(self.0, parameter, value))?;
            }
            let size = checked(sys::ZSTD_compressSequences(
                self.0,
                out.as_mut_ptr().cast(),
                out.capacity(),
                sequences.as_ptr(),
                sequences.len(),
                bytes.as_ptr().cast(),
                bytes.len(),
            ))?;
            out.set_len(size);
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
impl Drop for SequenceContext {
    fn drop(&mut self) {
        // SAFETY: Nothing uses the context after this, and zstd accepts null.
        unsafe { sys::ZSTD_freeCCtx(self.0) };
    }
}
