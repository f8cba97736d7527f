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
use crate::source::format::{Evidence, Format, FormatDecoder};
use crate::source::json::records::cause;
use crate::source::parts::{BadRecord, Part, Parts};
use crate::source::text::blocks::{BLOCK_BYTES, MAX_RECORD_BYTES};
use crate::{Error, Job, Result};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const MAX_VARINT_BYTES: usize = 10;
/// A part's requests, and the columns in the making, in blocks.
const PART_FOOTPRINT: usize = 6;

inventory::submit!(Format {
    names: &["otlp_proto"],
    decoder: FormatDecoder::Bytes(evidence, |_, content, outlets, plan, _| {
        plan.choose_typed_time(&[names::TIMESTAMP], Some(names::TIMESTAMP));
        Ok(outlets.read(Requests {
            is_bare: content.magic.first() == Some(&RESOURCE_KEY),
            input: BufReader::new(content.bytes),
            count: 0,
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

    /// Appends exactly `length` bytes. Memory is taken as they arrive, whatever the length claims.
    fn append(&mut self, length: usize, to: &mut Vec<u8>) -> Result<()> {
        if length > MAX_RECORD_BYTES {
            return Err(self.too_long());
        }
        to.reserve(length.min(BLOCK_BYTES));
        match (&mut self.input).take(length as u64).read_to_end(to)? {
            read if read == length => Ok(()),
            _ => Err(self.broken("is not there in full")),
        }
    }

    fn bare(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(2, &mut bytes)?;
        while bytes.last() >= Some(&0x80) && bytes.len() <= MAX_VARINT_BYTES {
            self.append(1, &mut bytes)?;
        }
        let length = prost::decode_length_delimiter(&bytes[1..]).ok();
        let length = (length.filter(|_| bytes[0] == RESOURCE_KEY))
            .ok_or_else(|| self.broken("is not OTLP metrics, logs or traces"))?;
        self.append(length, &mut bytes)?;
        Ok(bytes)
    }

    fn framed(&mut self) -> Result<Vec<u8>> {
        let (mut length, mut bytes) = (Vec::new(), Vec::new());
        self.append(4, &mut length)?;
        let length = (length.iter()).fold(0, |high, low| high << 8 | usize::from(*low));
        self.append(length, &mut bytes)?;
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

    /// The next requests, of about a block's size together.
    fn block(&mut self) -> Result<Option<Vec<Numbered>>> {
        let (mut requests, mut bytes) = (Vec::new(), 0);
        while bytes < BLOCK_BYTES && !self.input.fill_buf()?.is_empty() {
            self.count += 1;
            let request = match self.is_bare {
                true => self.bare()?,
                false => self.framed()?,
            };
            bytes += request.len() + size_of::<Numbered>();
            requests.push((self.count, request));
        }
        Ok((!requests.is_empty()).then_some(requests))
    }
}

fn add(records: &mut Records, request: &[u8]) -> Result<(), Fault> {
    // In protobuf this byte would open a group, which OTLP does not have.
    if request.first() != Some(&b'{') {
        return records.add_protobuf(request, None);
    }
    let text = str::from_utf8(request).map_err(|_| "its JSON is not UTF-8")?;
    let before = records.rows.len();
    let (length, outcome) = records.add_json(text).map_err(|error| cause(&error))?;
    if !text[length..].trim().is_empty() {
        records.rows.truncate(before);
        return Err("more follows its JSON".into());
    }
    outcome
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
        let width = (budget_bytes / BLOCK_BYTES / PART_FOOTPRINT).clamp(1, 4 * threads());
        let has_default_time = self.has_default_time;
        // One thread reads a block while the others decode theirs. Reading ends at its first error.
        let mut is_sound = true;
        let blocks = (0..width).map_while(|position| {
            let block = is_sound.then(|| job.check().and_then(|()| self.block()))?;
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
        let parts: Vec<_> = (parts.into_iter().map(|(_, part)| part)).collect::<Result<_>>()?;
        Ok((!parts.is_empty()).then_some(parts))
    }
}
