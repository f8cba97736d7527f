//! Binary files of OTLP, in either of two layouts:
//!
//! ```text
//! bare     0A <varint length> <resource>  0A <varint length> <resource> ...
//! framed   <4-byte big-endian length> <request>  <4-byte big-endian length> <request> ...
//! ```
//!
//! A bare file is one request or several, end to end. Each of its resources is a request too, so it
//! is read one resource at a time. The Collector's file exporter writes framed files, in which a
//! request is protobuf or JSON, and may be a zstd frame.

use std::io::{BufRead, BufReader, Read};

use rayon::prelude::*;

use super::protobuf::{RESOURCE_KEY, starts_request};
use super::records::Records;
use crate::core::job::threads;
use crate::model::names;
use crate::source::cells::Fault;
use crate::source::content::Content;
use crate::source::follow::Follow;
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::parts::{BadRecord, Part, Parts};
use crate::source::text::blocks::{BLOCK_BYTES, MAX_RECORD_BYTES};
use crate::{Error, Job, Result};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const LENGTH_BYTES: usize = 4;
const MAX_VARINT_BYTES: usize = 10;
/// A part's requests, and the columns in the making, in blocks.
const PART_FOOTPRINT: usize = 6;

inventory::submit!(Format {
    names: &["otlp_proto"],
    decoder: FormatDecoder::Bytes(evidence, |_, content, outlets, plan, _| {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        let follow = outlets.follow.clone();
        Ok(outlets.read(Requests {
            is_bare: content.magic.first() == Some(&RESOURCE_KEY),
            input: BufReader::new(content.bytes),
            count: 0,
            offset: 0,
            old_bytes: follow.as_ref().map_or(0, Follow::begin_frames),
            follow,
            cut: None,
            has_ended: false,
            has_default_time: plan.default_nanos.is_some(),
        }))
    }),
});

fn evidence(content: &Content, _ending: &str) -> Option<Evidence> {
    // An empty request is a length of zero.
    let (words, _) = content.magic.as_chunks::<4>();
    let first = words.iter().position(|length| *length != [0; 4])?;
    let request = &content.magic[4 * (first + 1)..];
    let is_framed = words[first][0] < RESOURCE_KEY
        && (request.starts_with(&ZSTD_MAGIC)
            || request.starts_with(b"{\"resource")
            || request.starts_with(b"{}")
            || starts_request(request));
    (is_framed || starts_request(&content.magic)).then_some(Evidence::Signature)
}

/// A request's bytes, after its number in the file.
type Numbered = (u64, Vec<u8>);

struct Requests {
    input: BufReader<Box<dyn Read + Send>>,
    is_bare: bool,
    /// How many have been begun.
    count: u64,
    /// Where the last whole one ends.
    offset: u64,
    /// How many bytes an earlier reading has loaded.
    old_bytes: u64,
    follow: Option<Follow>,
    /// The request inside which the file ends, until it is dealt with.
    cut: Option<Numbered>,
    has_ended: bool,
    has_default_time: bool,
}

impl Requests {
    fn broken(&self, what: &str) -> Error {
        Error::Data(format!("request {} {what}", self.count))
    }

    fn too_long(&self) -> Error {
        Error::Limit(format!(
            "request {} is over the limit of {} MiB; export smaller batches, or check that the \
             file is OTLP protobuf",
            self.count,
            MAX_RECORD_BYTES >> 20
        ))
    }

    /// Appends `length` bytes; false if the file ends first. Memory is taken as they arrive,
    /// whatever the length claims.
    fn append(&mut self, length: usize, to: &mut Vec<u8>) -> Result<bool> {
        if length > MAX_RECORD_BYTES {
            return Err(self.too_long());
        }
        to.reserve(length.min(BLOCK_BYTES));
        Ok((&mut self.input).take(length as u64).read_to_end(to)? == length)
    }

    /// Reads a resource with its key and length; false if the file ends inside it.
    fn bare(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        let mut is_whole = self.append(2, bytes)?;
        while is_whole && bytes.last() >= Some(&0x80) && bytes.len() <= MAX_VARINT_BYTES {
            is_whole = self.append(1, bytes)?;
        }
        match (bytes[0], prost::decode_length_delimiter(&bytes[1..])) {
            (RESOURCE_KEY, _) if !is_whole => Ok(false),
            (RESOURCE_KEY, Ok(length)) => self.append(length, bytes),
            _ => Err(self.broken("is not OTLP metrics, logs or traces")),
        }
    }

    /// Reads a frame without its length; false if the file ends inside it.
    fn framed(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        if !self.append(LENGTH_BYTES, bytes)? {
            return Ok(false);
        }
        let length = (bytes.drain(..)).fold(0, |high, low| high << 8 | usize::from(low));
        self.append(length, bytes)
    }

    fn decompressed(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if !bytes.starts_with(&ZSTD_MAGIC) {
            return Ok(bytes);
        }
        let mut plain = Vec::new();
        let mut frame = zstd::Decoder::with_buffer(&bytes[..])?.take(MAX_RECORD_BYTES as u64 + 1);
        match frame.read_to_end(&mut plain) {
            Ok(length) if length > MAX_RECORD_BYTES => Err(self.too_long()),
            Ok(_) => Ok(plain),
            Err(error) => Err(self.broken(&format!("cannot be decompressed: {error}"))),
        }
    }

    /// The next new requests, of about a block's size together.
    fn block(&mut self, job: &Job) -> Result<Option<Vec<Numbered>>> {
        let (mut requests, mut bytes) = (Vec::new(), 0);
        // What a writer adds after a cut is the rest of that request, and not the start of one.
        while bytes < BLOCK_BYTES && !self.has_ended && !self.input.fill_buf()?.is_empty() {
            job.check()?;
            self.count += 1;
            let mut request = Vec::new();
            let (is_whole, length_bytes) = match self.is_bare {
                true => (self.bare(&mut request)?, 0),
                false => (self.framed(&mut request)?, LENGTH_BYTES),
            };
            if !is_whole {
                (self.has_ended, self.cut) = (true, Some((self.count, request)));
                break;
            }
            self.offset += (length_bytes + request.len()) as u64;
            if self.offset <= self.old_bytes {
                continue;
            }
            if let Some(follow) = &self.follow {
                follow.pass_frame(self.offset);
            }
            let request = self.decompressed(request)?;
            bytes += request.len() + size_of::<Numbered>();
            requests.push((self.count, request));
        }
        self.has_ended |= bytes < BLOCK_BYTES;
        Ok((!requests.is_empty()).then_some(requests))
    }

    /// Deals with the request inside which the file ends. Only a reading that follows the file may
    /// skip it or leave it waiting, since the next one starts there.
    fn cut_request(&mut self, skips: bool) -> Result<Option<Part>> {
        const CAUSE: &str = "is not there in full";
        let Some((number, bytes)) = self.cut.take() else {
            return Ok(None);
        };
        let Some(follow) = &self.follow else {
            return Err(self.broken(CAUSE));
        };
        if skips {
            let fault = format!("it {CAUSE}").into();
            let bad = vec![BadRecord {
                number,
                fault,
                bytes,
            }];
            let parsed = Records::new(self.has_default_time).rows.finish(None)?;
            return Ok(Some(Part { parsed, bad }));
        }
        match follow.wait_for_frame(number) {
            true => Ok(None),
            false => Err(self.broken(CAUSE)),
        }
    }
}

fn add(records: &mut Records, request: &[u8]) -> Result<(), Fault> {
    // In protobuf this byte would open a group, which OTLP does not have.
    if request.first() != Some(&b'{') {
        return records.add_protobuf(request, None);
    }
    records.add_whole_json(request)
}

fn part(mut records: Records, requests: Vec<Numbered>, skips: bool) -> Result<Part> {
    let mut bad = Vec::new();
    for (number, bytes) in requests {
        if let Err(fault) = add(&mut records, &bytes) {
            bad.push(BadRecord {
                number,
                fault,
                bytes,
            });
            if !skips {
                break;
            }
        }
    }
    let parsed = records.rows.finish(None)?;
    Ok(Part { parsed, bad })
}

impl Parts for Requests {
    const RECORD: &str = "request";

    fn next(&mut self, budget_bytes: usize, skips: bool, job: &Job) -> Result<Option<Vec<Part>>> {
        let width = (budget_bytes / BLOCK_BYTES / PART_FOOTPRINT).clamp(1, 8 * threads());
        let has_default_time = self.has_default_time;
        // One thread reads a block while the others decode theirs. Reading ends at its first error.
        let mut is_sound = true;
        let blocks = (0..width).map_while(|position| {
            let block = is_sound.then(|| self.block(job))?;
            is_sound = block.is_ok();
            Some((position, block.transpose()?))
        });
        let decode = |(position, block): (_, Result<_>)| {
            (
                position,
                block.and_then(|block| part(Records::new(has_default_time), block, skips)),
            )
        };
        let mut parts: Vec<_> = blocks.par_bridge().map(decode).collect();
        parts.sort_by_key(|(position, _)| *position);
        let mut parts: Vec<_> = (parts.into_iter().map(|(_, part)| part)).collect::<Result<_>>()?;
        parts.extend(self.cut_request(skips)?);
        Ok((!parts.is_empty()).then_some(parts))
    }
}
