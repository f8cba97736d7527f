//! The type of each metric, which is no label and so no part of a series.

use std::collections::HashMap;

use arrow::util::display::array_value_to_string;

use crate::index::Index;
use crate::model::{LabelSets, names};
use crate::split::SplitMetadata;
use crate::split::read::Query;
use crate::{Job, Result};

impl Index {
    /// The `metric_type` of each `metric_name` in these splits, which are live or owed. Of several,
    /// it is one from the last split.
    pub fn metric_types(
        &self,
        splits: &[SplitMetadata],
        query: &Query,
        job: &Job,
    ) -> Result<HashMap<String, String>> {
        const WANTED: [&str; 2] = [names::METRIC_NAME, names::METRIC_TYPE];
        let (columns, mut types) = (self.state(job)?.columns, HashMap::new());
        for split in splits {
            if !(WANTED.iter()).all(|name| split.columns.iter().any(|own| own.name == *name)) {
                continue;
            }
            let table =
                self.read_split(split, &columns, query, |name| WANTED.contains(&name), job)?;
            let (name, kind) = (
                table.schema.index_of(WANTED[0])?,
                table.schema.index_of(WANTED[1])?,
            );
            let LabelSets { of_row, sets } = LabelSets::of(&table, &[name, kind], job)?;
            let (mut is_new, mut of_row) = (vec![true; sets.len()], of_row.into_iter());
            for batch in &table.batches {
                for (row, set) in (0..batch.num_rows()).zip(&mut of_row) {
                    if std::mem::take(&mut is_new[set as usize]) {
                        let text = |at| array_value_to_string(batch.column(at), row);
                        let found = Some((text(name)?, text(kind)?));
                        types.extend(found.filter(|(_, kind)| !kind.is_empty()));
                    }
                }
            }
        }
        Ok(types)
    }
}
