//! Text formats. Blocks of lines are parsed in parallel while the next ones are read.
//!
//! Each block is parsed as if a record began at its start. Where that proves wrong, because the
//! block before ends inside a record, it is parsed again with that record's start in front.

pub(super) mod blocks;
pub(super) mod csv;
pub(super) mod exposition;
pub(super) mod json;
pub(super) mod otlp;
mod rows;
mod search;

use std::ops::Range;

use arrow::array::ArrayRef;
use rayon::prelude::*;

use self::blocks::{Block, Blocks, MAX_RECORD_BYTES, count_lines, too_long};
use super::cells::Fault;
use super::rejects::Rejects;
use super::tags::{Columns, Homes, TagSets};
use crate::{Error, Job, Result};

/// The bad records of a block, by their place in it.
pub(super) struct Faults {
    skipping: bool,
    found: Vec<(Range<usize>, Fault)>,
}

impl Faults {
    pub fn new(skipping: bool) -> Self {
        Self {
            skipping,
            found: Vec::new(),
        }
    }

    /// Notes a bad record. False if there is no point in going on.
    #[cold]
    pub fn add(&mut self, record: Range<usize>, fault: Fault) -> bool {
        let go_on = self.skipping && fault.skippable;
        self.found.push((record, fault));
        go_on
    }

    fn is_fatal(&self) -> bool {
        self.found
            .last()
            .is_some_and(|(_, fault)| !self.skipping || !fault.skippable)
    }
}

/// The rows of a block.
#[derive(Default)]
pub(super) struct Parsed {
    pub rows: usize,
    /// Sparse text columns, and each row's set.
    pub tags: (TagSets, Vec<u32>),
    pub columns: Vec<(String, ArrayRef)>,
    /// Where a record starts that the block does not finish.
    pub unfinished: Option<usize>,
}

/// One text format, set up for one file.
pub(super) trait Parser: Send + Sync {
    /// Sees every block in order, before any later block is parsed.
    fn survey(&mut self, _block: &Block) -> Result<()> {
        Ok(())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed>;

    /// Judges the file as a whole, once all its records are read.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

pub(super) fn at_line(line: u64, cause: impl std::fmt::Display) -> Error {
    Error::Source(format!("line {line}: {cause}"))
}

pub(super) struct TextReader {
    blocks: Blocks,
    parser: Box<dyn Parser>,
    /// Read, and not yet parsed.
    ahead: Vec<Block>,
    /// The start of a record that the last parsed block did not finish.
    carried: Option<Block>,
    /// None where a bad record fails the file.
    pub rejects: Option<Rejects>,
}

impl TextReader {
    pub fn new(
        head: Block,
        blocks: Blocks,
        parser: Box<dyn Parser>,
        rejects: Option<Rejects>,
    ) -> Self {
        Self {
            blocks,
            parser,
            ahead: vec![head],
            carried: None,
            rejects,
        }
    }

    /// The columns that a file has without any rows.
    pub fn empty(&self) -> Result<Columns> {
        Ok(self
            .parser
            .parse("", true, &mut Faults::new(false))?
            .columns)
    }

    /// The columns and row counts of up to `width` more blocks. Call it in the thread pool.
    pub fn next(
        &mut self,
        width: usize,
        homes: &Homes,
        job: &Job,
    ) -> Result<Option<Vec<(Columns, usize)>>> {
        let round = std::mem::take(&mut self.ahead);
        if round.is_empty() {
            self.parser.finish()?;
            return self
                .rejects
                .as_mut()
                .map_or(Ok(()), Rejects::commit)
                .map(|()| None);
        }
        round
            .iter()
            .try_for_each(|block| self.parser.survey(block))?;
        let (parser, blocks, skipping) = (&*self.parser, &mut self.blocks, self.rejects.is_some());
        let parse = |block: &Block| {
            job.check()?;
            let mut faults = Faults::new(skipping);
            Ok((
                parser.parse(&block.text, block.is_last, &mut faults)?,
                faults,
            ))
        };
        let (ahead, guesses) = rayon::join(
            || {
                (0..width)
                    .map_while(|_| blocks.next().transpose())
                    .collect::<Result<Vec<_>>>()
            },
            || round.par_iter().map(parse).collect::<Vec<Result<_>>>(),
        );
        let mut accepted = Vec::new();
        for (mut block, mut outcome) in round.into_iter().zip(guesses) {
            if let Some(start) = self.carried.take() {
                block = Block {
                    text: start.text + &block.text,
                    line: start.line,
                    ..block
                };
                outcome = parse(&block);
            }
            let (parsed, faults) = outcome?;
            let is_fatal = faults.is_fatal();
            report(&block, faults, &mut self.rejects, job)?;
            if let Some(start) = parsed.unfinished.filter(|_| !is_fatal) {
                block.advance(start);
                if block.text.len() > MAX_RECORD_BYTES {
                    return Err(too_long(block.line));
                }
                self.carried = Some(block);
            } else {
                self.blocks.recycle(block);
            }
            accepted.push((homes.settle(&parsed.tags.0), parsed));
        }
        self.ahead = ahead?;
        let expanded = accepted.into_par_iter().map(|(has_column, parsed)| {
            let mut columns = parsed.tags.0.into_columns(&parsed.tags.1, &has_column)?;
            columns.extend(parsed.columns);
            Ok((columns, parsed.rows))
        });
        expanded.collect::<Result<_>>().map(Some)
    }
}

/// The error for a line that is not UTF-8.
pub(super) const UNDECODABLE: &str =
    "this is not UTF-8 text; give the file's encoding= (--encoding), such as \"windows-1252\"";

/// Saves a block's bad records aside, or fails with the first that cannot be skipped.
fn report(block: &Block, faults: Faults, rejects: &mut Option<Rejects>, job: &Job) -> Result<()> {
    let text = block.text.as_bytes();
    let mut bad: Vec<_> = block
        .undecodable
        .iter()
        .map(|(line, bytes)| (*line, UNDECODABLE.into(), &bytes[..]))
        .collect();
    let (mut line, mut counted) = (block.line, 0);
    for (record, fault) in faults.found {
        line += count_lines(&text[counted..record.start]);
        counted = record.start;
        bad.push((line, fault, text[record].trim_ascii_end()));
    }
    bad.sort_by_key(|(line, ..)| *line);
    bad.into_iter()
        .try_for_each(|(line, fault, record): (_, Fault, _)| match rejects {
            Some(rejects) if fault.skippable => rejects.add(line, &fault.cause, record, job),
            _ => Err(at_line(line, fault.cause)),
        })
}
