//! Checks the sizes at the start of a footer, which the `parquet` crate trusts.
//!
//! It recurses once per level of the schema, and reserves room for as many children and row groups
//! as are stated. A full stack or a failed allocation would end the process.
//!
//! A footer is a struct in Thrift's compact protocol:
//!
//! ```text
//! struct: fields, then 0      field: (step of the id << 4 | kind), a value
//! list:   (count << 4 | kind), or (15 << 4 | kind) and the count; then the values
//! ```

use prost::encoding::decode_varint;

use crate::{Error, Result};

/// Above what any readable column needs, where a list takes two levels.
const MAX_LEVELS: usize = 256;
/// How deep the format's own structs nest, with room to spare.
const MAX_THRIFT_LEVELS: usize = 16;

const SCHEMA_FIELD: i64 = 2;
const ROW_GROUPS_FIELD: i64 = 4;
const CHILDREN_FIELD: i64 = 5;
const LIST: u8 = 9;

/// Whatever else is wrong with `footer` is left to the crate.
pub(super) fn check(footer: &[u8]) -> Result<()> {
    Thrift(footer).refusal().map_or(Ok(()), Err)
}

/// The bytes that are left. Every method gives `None` for what it cannot follow.
struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn refusal(&mut self) -> Option<Error> {
        let mut id = 0;
        loop {
            match (self.field(&mut id)??, id) {
                (LIST, SCHEMA_FIELD) => {
                    if let Err(refusal) = self.schema()? {
                        return Some(refusal);
                    }
                }
                (LIST, ROW_GROUPS_FIELD) => {
                    let (count, _) = self.list()?;
                    return (count > self.0.len() as u64)
                        .then(|| Error::Data(format!("it claims {count} row groups")));
                }
                (kind, _) => self.skip_field(kind, 0)?,
            }
        }
    }

    /// The elements come depth first, each with the number of its children.
    fn schema(&mut self) -> Option<Result<()>> {
        let (count, _) = self.list()?;
        let mut children_left = Vec::<i64>::new();
        for _ in 0..count {
            let (mut id, mut children) = (0, 0);
            while let Some(kind) = self.field(&mut id)? {
                match id {
                    CHILDREN_FIELD => children = self.integer()?,
                    _ => self.skip_field(kind, 0)?,
                }
            }
            while children_left.pop_if(|left| *left <= 0).is_some() {}
            if let Some(left) = children_left.last_mut() {
                *left -= 1;
            }
            children_left.push(children);
            if children > count as i64 {
                let claim = format!("its schema claims a group of {children} columns");
                return Some(Err(Error::Data(claim)));
            }
            if children_left.len() > MAX_LEVELS {
                return Some(Err(Error::Limit(format!(
                    "its schema nests deeper than the limit of {MAX_LEVELS} levels; flatten it"
                ))));
            }
        }
        Some(Ok(()))
    }

    /// The kind of a struct's next field, unless the struct ends. It moves `id` on to that field.
    fn field(&mut self, id: &mut i64) -> Option<Option<u8>> {
        let header = *self.0.split_off_first()?;
        *id = match header >> 4 {
            _ if header & 15 == 0 => return Some(None),
            0 => self.integer()?,
            step => id.checked_add(step.into())?,
        };
        Some(Some(header & 15))
    }

    fn list(&mut self) -> Option<(u64, u8)> {
        let header = *self.0.split_off_first()?;
        let count = match header >> 4 {
            15 => self.varint()?,
            count => count.into(),
        };
        Some((count, header & 15))
    }

    fn varint(&mut self) -> Option<u64> {
        decode_varint(&mut self.0).ok()
    }

    fn integer(&mut self) -> Option<i64> {
        let zigzag = self.varint()?;
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip_field(&mut self, kind: u8, level: usize) -> Option<()> {
        match kind {
            // A boolean field's kind is its value.
            1 | 2 => Some(()),
            _ => self.skip(kind, level),
        }
    }

    fn skip(&mut self, kind: u8, level: usize) -> Option<()> {
        let length = match kind {
            _ if level > MAX_THRIFT_LEVELS => return None,
            // Booleans and bytes, integers, doubles, strings.
            1..=3 => 1,
            4..=6 => return self.varint().map(drop),
            7 => 8,
            8 => self.varint()?,
            LIST => {
                let (count, kind) = self.list()?;
                return (0..count).try_for_each(|_| self.skip(kind, level + 1));
            }
            // A struct.
            12 => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip_field(kind, level + 1)?;
                }
                0
            }
            _ => return None,
        };
        self.0.split_off(..usize::try_from(length).ok()?).map(drop)
    }
}
