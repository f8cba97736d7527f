//! Text formats. Blocks of lines are parsed in parallel while the next ones are read.
//!
//! Each block is parsed as if a record began at its start. Where that proves wrong, because the
//! block before ends inside a record, it is parsed again with that record's start in front.

pub(crate) mod blocks;
pub(crate) mod rows;
pub(crate) mod search;
mod tail;

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;
use rayon::prelude::*;

use self::blocks::{BLOCK_BYTES, Block, Blocks, MAX_RECORD_BYTES, count_lines, too_long};
pub(crate) use self::rows::Parsed;
use self::tail::TextEnds;
use super::cells::Fault;
use super::columns::ColumnRules;
use super::rejects::Rejects;
use super::reshape::{self, Resolved, field_of};
use super::rows::Source;
use super::tags::{KeyColumns, NamedArrays};
use crate::core::job::threads;
use crate::storage::Location;
use crate::{Error, Job, Result};

/// A block's text, the next block's, and the columns in the making, in blocks.
const BLOCK_FOOTPRINT: usize = 4;

/// Text is read about this many times as fast as it is parsed. A round reads no more than that many
/// times its own text, or threads would wait for it.
const READ_SPEEDUP: usize = 6;

const SHORT_BYTES: u64 = 6 << 20;
const PIECE_BYTES: usize = 160 << 10;

/// The bad records of a block, by their place in it.
pub(crate) struct Faults {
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

/// One text format, set up for one file.
pub(crate) trait Parser: Send + Sync {
    /// Sees every block in order, before any later block is parsed.
    fn survey(&mut self, _block: &Block) -> Result<()> {
        Ok(())
    }

    fn parse(&self, text: &str, is_last: bool, faults: &mut Faults) -> Result<Parsed>;

    /// Whether a header settles the columns.
    fn has_header(&self) -> bool {
        false
    }

    /// Gives a block's sparse text columns another type, where their cells call for one.
    fn type_tags(&self, _columns: &mut NamedArrays) -> Result<()> {
        Ok(())
    }

    /// Applies the options to parsed columns, unless parsing has done so.
    fn resolve(
        &self,
        columns: Vec<(Field, ArrayRef)>,
        plan: &ColumnRules,
        first_row: u64,
    ) -> Result<Resolved> {
        reshape::resolve(columns, plan, first_row)
    }

    /// Judges the file as a whole, once all its records are read.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn at_line(line: u64, cause: impl std::fmt::Display) -> Error {
    Error::Source(format!("line {line}: {cause}"))
}

pub(crate) struct TextReader {
    blocks: Blocks,
    parser: Box<dyn Parser>,
    /// Read, and not yet parsed.
    ahead: Vec<Block>,
    /// The start of a record that the last parsed block did not finish.
    carried: Option<Block>,
    /// None where a bad record fails the file.
    rejects: Option<Rejects>,
    homes: KeyColumns,
    rows_read: u64,
    values_rounded: u64,
    /// None unless the file is followed.
    ends: Option<TextEnds>,
}

impl Source for TextReader {
    fn next(
        &mut self,
        budget_bytes: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>> {
        let width = (budget_bytes / BLOCK_BYTES / BLOCK_FOOTPRINT).clamp(1, 8 * threads());
        let Some(tail) = self.take_tail() else {
            return self.read_round(width, plan, job);
        };
        let (line, ends) = (tail.line, self.ends.as_ref());
        let patient = ends.filter(|ends| ends.may_be_half_written(&tail, self.rows_read));
        let follow = patient.map(|ends| ends.follow.clone());
        self.ahead = vec![tail];
        match (self.read_round(width, plan, job), follow) {
            (Err(Error::Source(_) | Error::Data(_)), Some(follow)) => {
                follow.text_mut().waiting_line = Some(line);
                self.read_round(width, plan, job)
            }
            (read, _) => read,
        }
    }

    fn fixed_columns(&self, plan: &ColumnRules) -> Result<Option<Resolved>> {
        let without_rows = || {
            self.resolve(
                self.parser
                    .parse("", true, &mut Faults::new(false))?
                    .columns,
                plan,
            )
        };
        self.parser.has_header().then(without_rows).transpose()
    }

    fn skipped(&self) -> Option<(u64, &Location)> {
        self.rejects.as_ref()?.skipped()
    }

    fn values_rounded(&self) -> u64 {
        self.values_rounded
    }
}

impl TextReader {
    pub fn new(
        head: Block,
        blocks: Blocks,
        parser: Box<dyn Parser>,
        homes: KeyColumns,
        rejects: Option<Rejects>,
    ) -> Self {
        Self {
            ends: blocks.follow.clone().map(TextEnds::new),
            blocks,
            parser,
            ahead: vec![head],
            carried: None,
            rejects,
            homes,
            rows_read: 0,
            values_rounded: 0,
        }
    }

    /// What may be half written of a text that is followed, once all before it is parsed.
    fn take_tail(&mut self) -> Option<Block> {
        let ends = self.ends.as_mut()?;
        let mut tail = ends.last_line.take()?;
        ends.follow.text_mut().ends_inside_line = !tail.text.is_empty();
        ends.skip_old(&mut tail);
        tail.undecodable.extend(self.blocks.cut_character.take());
        if let Some(start) = self.carried.take() {
            (tail.text, tail.line) = (start.text + &tail.text, start.line);
        }
        ends.reach(&tail);
        (!tail.text.is_empty() || !tail.undecodable.is_empty()).then_some(tail)
    }

    fn read_round(
        &mut self,
        width: usize,
        plan: &ColumnRules,
        job: &Job,
    ) -> Result<Option<Vec<(Resolved, usize)>>> {
        let blocks = job.parallel(|| self.parse_blocks(width, job))?;
        let resolve = |(columns, rows): (NamedArrays, usize)| {
            let resolved = self.resolve(columns, plan)?;
            self.rows_read += rows as u64;
            Ok((resolved, rows))
        };
        blocks
            .map(|blocks| blocks.into_iter().map(resolve).collect())
            .transpose()
    }

    /// Shows a block to the parser, and leaves in it what is to be parsed in this round.
    fn survey(&mut self, block: &mut Block) -> Result<()> {
        let is_before_tail = |ends: &&mut TextEnds| !ends.follow.text_mut().is_in_tail;
        let Some(ends) = self.ends.as_mut().filter(is_before_tail) else {
            return self.parser.survey(block);
        };
        if block.is_last {
            ends.last_line = Some(block.split_off_last_line());
        }
        self.parser.survey(block)?;
        ends.skip_old(block);
        Ok(())
    }

    fn resolve(&self, columns: NamedArrays, plan: &ColumnRules) -> Result<Resolved> {
        let columns = (columns.into_iter()).map(|(name, array)| (field_of(&name, &array), array));
        self.parser.resolve(columns.collect(), plan, self.rows_read)
    }

    /// The columns and row counts of up to `width` more blocks. Call it in the thread pool.
    fn parse_blocks(
        &mut self,
        width: usize,
        job: &Job,
    ) -> Result<Option<Vec<(NamedArrays, usize)>>> {
        let mut round = std::mem::take(&mut self.ahead);
        if round.is_empty() {
            self.parser.finish()?;
            return self
                .rejects
                .as_mut()
                .map_or(Ok(()), Rejects::commit)
                .map(|()| None);
        }
        let text_bytes: usize = round.iter().map(|block| block.text.len()).sum();
        round.iter_mut().try_for_each(|block| self.survey(block))?;
        // A short file has too few blocks to share among threads.
        if round[round.len() - 1].end <= SHORT_BYTES {
            let pieces = round
                .into_iter()
                .map(|block| block.into_pieces(PIECE_BYTES));
            round = pieces.flatten().collect();
        }
        let (parser, blocks, skipping) = (&*self.parser, &mut self.blocks, self.rejects.is_some());
        let parse = |block: &Block| {
            job.check()?;
            let mut faults = Faults::new(skipping);
            Ok((
                parser.parse(&block.text, block.is_last, &mut faults)?,
                faults,
            ))
        };
        let mut guesses: Vec<Option<Result<_>>> = round.iter().map(|_| None).collect();
        let tasks = (round.iter().zip(&mut guesses))
            .map(|(block, guess)| move || *guess = Some(parse(block)));
        let count = (text_bytes * READ_SPEEDUP).div_ceil(BLOCK_BYTES);
        let ahead = blocks.next_several(count.clamp(1, width), tasks);
        let mut accepted = Vec::new();
        for (mut block, mut outcome) in round.into_iter().zip(guesses.into_iter().flatten()) {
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
            self.values_rounded += parsed.values_rounded;
            accepted.push((self.homes.settle(&parsed.tags.0), parsed));
        }
        self.ahead = ahead?;
        let expanded = accepted.into_par_iter().map(|(has_column, parsed)| {
            let mut columns = parsed.tags.0.into_columns(&parsed.tags.1, &has_column)?;
            parser.type_tags(&mut columns)?;
            columns.extend(parsed.columns);
            Ok((columns, parsed.rows))
        });
        expanded.collect::<Result<_>>().map(Some)
    }
}

/// The error for a line that is not UTF-8.
pub(crate) const UNDECODABLE: &str =
    "this is not UTF-8 text; give the file's encoding=, such as \"windows-1252\"";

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
