//! Columns whose values stand in a file's path.

use regex::Regex;

use super::files::SourceFile;
use super::options::ReadingOptions;
use crate::{Error, Result};

/// What rotation and compression add to a name.
const ADDED_ENDINGS: &str = r"(?:[.-]\d+)?(?:\.gz|\.zst)?$";

/// The `key=value` folders of a path, and the pattern `path_columns`.
#[derive(Clone, Default)]
pub struct PathColumns(Option<Pattern>);

#[derive(Clone)]
struct Pattern {
    text: String,
    names: Vec<String>,
    regex: Regex,
}

impl PathColumns {
    /// Checks the pattern, such as `{region}/{host}.csv`. It matches the end of a path.
    pub fn new(options: &ReadingOptions) -> Result<Self> {
        let Some(text) = &options.path_columns else {
            return Ok(Self(None));
        };
        let refuse = || {
            Error::Argument(format!(
                "path_columns={text:?} is no pattern; put each column's name in braces, once, as \
                 in \"{{region}}/{{host}}.csv\""
            ))
        };
        let literal = |part: &str| regex::escape(part).replace(r"\*", "[^/]*");
        let mut parts = text
            .trim_start_matches("./")
            .trim_start_matches('/')
            .split('{');
        let mut regex = format!("(?:^|/){}", literal(parts.next().unwrap_or_default()));
        let mut names = Vec::new();
        for part in parts {
            let (name, after) = (part.split_once('}'))
                .filter(|(name, _)| !name.is_empty() && !names.iter().any(|own| own == name))
                .ok_or_else(refuse)?;
            names.push(name.to_owned());
            regex += &format!("([^/]+?){}", literal(after));
        }
        let regex = Regex::new(&(regex + ADDED_ENDINGS)).ok();
        Ok(Self(Some(Pattern {
            text: text.clone(),
            regex: regex.filter(|_| !names.is_empty()).ok_or_else(refuse)?,
            names,
        })))
    }

    /// The columns that the pattern names.
    pub(super) fn names(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |pattern| &pattern.names)
    }

    /// The columns that a file gets from its path, with their values.
    pub fn of(&self, file: &SourceFile) -> Result<Vec<(String, Option<String>)>> {
        let mut values = file.hive();
        let Some(Pattern { text, names, regex }) = &self.0 else {
            return Ok(values);
        };
        let path = file.path.replace(std::path::MAIN_SEPARATOR, "/");
        let found = regex.captures(&path).ok_or_else(|| {
            Error::Source(format!(
                "{}: its path does not end as path_columns={text:?} says; mend the pattern, in \
                 which * stands for any text, or leave the file out",
                file.path
            ))
        })?;
        values.retain(|(key, _)| !names.contains(key));
        let found = found
            .iter()
            .skip(1)
            .map(|part| Some(part?.as_str().to_owned()));
        values.extend(names.iter().cloned().zip(found));
        Ok(values)
    }
}
