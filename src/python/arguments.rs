//! The arguments that many calls share. `sortsplit._arguments` has their Python types.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::core::time::Time;
use crate::model::selector::Selector;
use crate::split::read::Query;
use crate::storage::{Location, StorageOptions};

/// A path or URL, with the settings of its object store. It holds credentials.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub location: String,
    pub storage_options: StorageOptions,
}

impl Place {
    pub fn parse(&self) -> Result<Location> {
        Location::parse(&self.location, &self.storage_options)
    }
}

/// Which rows are meant. The selector stays text here, so that a bad one is a `SelectorError`.
#[derive(Deserialize)]
pub struct Rows {
    pub selector: Option<String>,
    pub start: Option<Time>,
    pub end: Option<Time>,
}

impl Rows {
    pub fn query(&self) -> Result<Query> {
        let selector = self.selector.as_deref().map(Selector::parse);
        Ok(Query {
            selector: selector.transpose()?.unwrap_or_default(),
            start: self.start,
            end: self.end,
        })
    }
}
