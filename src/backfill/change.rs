//! Sources that would now give other rows than they gave.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::source::ReadingOptions;

/// What to do with a source that has changed since it was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Changed {
    /// Leave it out, since some of its rows may be stored already.
    #[default]
    Report,
    /// Load all of it beside the old rows.
    Load,
    /// Swap its old rows for its new ones.
    Replace,
}

/// The reading options that were given and that bear on a source's rows.
pub(super) type RowOptions = Map<String, Value>;

pub(super) fn row_options(options: &ReadingOptions) -> RowOptions {
    let bears_on_rows = |name: &str| {
        !name.starts_with('_')
            && !["on_error", "rejects", "selector", "start", "end"].contains(&name)
    };
    let unset = json!(ReadingOptions::default());
    let mut given = json!(options).as_object().cloned().unwrap_or_default();
    given.retain(|name, value| bears_on_rows(name) && unset[name] != *value);
    // The order of these lists means nothing.
    for name in ["drop", "keep", "unpivot"] {
        if let Some(Value::Array(columns)) = given.get_mut(name) {
            columns.sort_by_key(Value::to_string);
        }
    }
    given
}

/// What to tell the user if the source `name` was loaded with other options than it would be `now`.
/// Release 0.2.0 did not record them, so its sources pass with any.
pub(super) fn options_change(
    name: &str,
    then: Option<&RowOptions>,
    now: &RowOptions,
) -> Option<String> {
    let then = then?;
    let option = (then.keys().chain(now.keys())).find(|own| then.get(*own) != now.get(*own))?;
    let before = match then.get(option) {
        Some(value) => format!("with {option}={value}"),
        None => format!("without {option}="),
    };
    Some(format!(
        "{name} was loaded {before}; give the reading options of that run, or \
         changed=\"replace\" to swap its rows for those that these options give"
    ))
}
