//! What the `# TYPE` and `# UNIT` lines of a file declare.

use foldhash::HashMap;

use super::scan::Scanner;
use crate::source::cells::{Fault, shown};

/// Each type, and the endings that its samples add to the family's name.
const TYPES: [(&str, &[&str]); 9] = [
    ("counter", &["_total", "_created"]),
    ("gauge", &[]),
    ("histogram", &["_bucket", "_count", "_sum", "_created"]),
    ("gaugehistogram", &["_bucket", "_gcount", "_gsum"]),
    ("summary", &["_count", "_sum", "_created"]),
    ("info", &["_info"]),
    ("stateset", &[]),
    ("unknown", &[]),
    ("untyped", &[]),
];

#[derive(Default)]
pub struct Family {
    kind: Option<(&'static str, &'static [&'static str])>,
    pub unit: Option<String>,
}

impl Family {
    pub fn type_name(&self) -> Option<&'static str> {
        self.kind
            .map(|(name, _)| if name == "untyped" { "unknown" } else { name })
    }
}

#[derive(Default)]
pub struct Families(HashMap<String, Family>);

impl Families {
    /// Takes in a line that starts with `#`, without that sign. Comments and help are passed over.
    pub fn declare(&mut self, comment: &str) -> Result<(), Fault> {
        // Text that was copied from a web page has no-break spaces, and would pass for a remark.
        let comment = &comment.replace('\u{a0}', " ");
        let mut line = Scanner {
            rest: comment,
            go_escapes: false,
        };
        let keyword = line.word();
        if !comment.starts_with([' ', '\t']) || !matches!(keyword, "TYPE" | "UNIT") {
            return Ok(());
        }
        let (name, _) = line.name("a metric name")?;
        let family = self.0.entry(name.to_string()).or_default();
        let text = line.rest.trim();
        let before = (family.type_name(), family.unit.clone());
        if keyword == "UNIT" {
            family.unit = (!text.is_empty()).then(|| text.to_owned());
        } else {
            let kind = TYPES
                .into_iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text));
            family.kind = Some(kind.ok_or_else(|| {
                line.expected("a metric type, such as counter, gauge or histogram")
            })?);
        }
        if before
            .0
            .is_some_and(|kind| Some(kind) != family.type_name())
            || (before.1.is_some() && before.1 != family.unit)
        {
            return Err(format!(
                "{} was declared with another {keyword} above; put the two in separate files",
                shown(&name)
            )
            .into());
        }
        Ok(())
    }

    /// The family of the samples called `name`.
    pub fn of(&self, name: &str) -> Option<&Family> {
        self.0.get(name).or_else(|| {
            let (stem, ending) = name.split_at(name.rfind('_')?);
            self.0.get(stem).filter(|family| {
                family
                    .kind
                    .is_some_and(|(_, endings)| endings.contains(&ending))
            })
        })
    }
}
