//! Which splits to load from a source that is an index.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{SourceReport, Status};
use crate::source::{SourceFile, SplitPlan, split_id};

/// `files`, with the splits of an index replaced by those that hold the rows which the destination
/// lacks. `loaded` gives the paths that it has loaded. The splits that are left out are reported.
pub(super) fn without_loaded_rows<'a>(
    files: Vec<SourceFile>,
    loaded: impl Iterator<Item = &'a str>,
    reports: &mut Vec<SourceReport>,
) -> Vec<SourceFile> {
    let mut lineages: Vec<_> = files
        .iter()
        .filter_map(|file| file.lineage.clone())
        .collect();
    lineages.dedup_by(|a, b| Arc::ptr_eq(a, b));
    if lineages.is_empty() {
        return files;
    }
    let loaded: HashSet<_> = loaded.filter_map(split_id).collect();
    let plans = lineages.iter().flat_map(|lineage| lineage.plans(&loaded));
    let plans: HashMap<_, _> = plans.collect();
    let (mut kept, mut seen) = (Vec::new(), HashSet::new());
    for file in files {
        let id = split_id(&file.path).filter(|_| file.lineage.is_some());
        let (status, message) = match id.and_then(|id| plans.get(id)) {
            None => {
                kept.push(file);
                continue;
            }
            Some(SplitPlan::Load(parts)) => {
                let fresh = parts.iter().filter(|part| seen.insert(&part.name));
                kept.extend(fresh.map(|part| SourceFile::of_split(part)));
                continue;
            }
            Some(SplitPlan::Skip) => (Status::AlreadyLoaded, None),
            Some(SplitPlan::Refuse) => (
                Status::Changed,
                Some(format!(
                    "{} mixes rows that are loaded with rows that are not, and no file of its \
                     index holds just the new ones; load that index into a new one",
                    file.path
                )),
            ),
        };
        reports.push(SourceReport::new(file.path, status, message));
    }
    kept
}
