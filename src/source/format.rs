//! The input formats. Each registers itself with `inventory::submit!`, beside its decoder.

use super::columns::ColumnRules;
use super::content::Content;
use super::files::BlockPart;
use super::options::ReadingOptions;
use super::parts::Outlets;
use super::rows::Source;
use super::text::Parser;
use super::text::blocks::{Block, Blocks};
use crate::storage::Object;
use crate::{Error, Job, Result};

/// Why a file may be in a format, weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Evidence {
    /// Nothing speaks for any format.
    None,
    /// Its first line could be a record.
    Shape,
    /// Its name says so.
    Name,
    /// Its content is of this kind.
    Content,
    /// Its content is of this very format, and not just of a kind that holds it.
    Signature,
}

/// An input format.
pub(crate) struct Format {
    /// What `format=` calls it, the usual name first.
    pub names: &'static [&'static str],
    pub decoder: FormatDecoder,
}

/// How to tell a format from a file's start and the ending of its name, and how to open it.
pub(crate) enum FormatDecoder {
    Bytes(fn(&Content, &str) -> Option<Evidence>, OpenBytes),
    /// Text is decoded and cut into blocks of lines, which the parser gets in parallel.
    Text(fn(&Block, &str) -> Option<Evidence>, OpenText),
    /// Text in which a line cannot be read without those before it.
    Sequence(fn(&Block, &str) -> Option<Evidence>, OpenSequence),
    /// The folder of a TSDB block, which listing has recognised.
    Block(OpenBlock),
}

/// It gets the file, unless the bytes come from memory, and what that holds.
pub(crate) type OpenBytes =
    fn(Option<Object>, Content, Outlets, &mut ColumnRules, &Job) -> Result<Box<dyn Source>>;
/// It gets the file's first block, and the others.
pub(crate) type OpenSequence =
    fn(Block, Blocks, Outlets, &mut ColumnRules, &Job) -> Result<Box<dyn Source>>;
/// It may take a header off the file's first block.
pub(crate) type OpenText =
    fn(&mut Block, &ReadingOptions, &mut ColumnRules, &Job) -> Result<Box<dyn Parser>>;
pub(crate) type OpenBlock =
    fn(&BlockPart, Outlets, &mut ColumnRules, &Job) -> Result<Box<dyn Source>>;

inventory::collect!(Format);

impl Format {
    /// The format that `format=` names.
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = inventory::iter::<Self>().find(|format| format.names.contains(&name));
        found.ok_or_else(|| {
            let mut known: Vec<_> = inventory::iter::<Self>()
                .map(|format| format.names[0])
                .collect();
            known.sort_unstable();
            Error::Argument(format!(
                "format={name:?} is unknown; use one of {}",
                known.join(", ")
            ))
        })
    }

    /// Whether this is `other`, or another encoding of it: `otlp_proto` is a form of `otlp`.
    pub fn is_form_of(&self, other: &Self) -> bool {
        self.names[0].starts_with(other.names[0])
    }

    /// The format with the strongest `evidence`, and that evidence.
    pub fn likeliest(
        evidence: impl Fn(&FormatDecoder) -> Option<Evidence>,
    ) -> Option<(Evidence, &'static Self)> {
        let weighed = inventory::iter::<Self>()
            .filter_map(|format| Some((evidence(&format.decoder)?, format)));
        weighed.max_by_key(|(evidence, format)| (*evidence, format.names))
    }
}
