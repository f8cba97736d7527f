//! The name of a layout, which is what options and metadata hold.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

/// The name of a registered layout. It dereferences to that layout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LayoutName(pub &'static str);

inventory::collect!(LayoutName);

impl LayoutName {
    /// The layout that keeps the input's columns.
    pub const DEFAULT: Self = Self("default");

    /// The names that pass, for a message.
    pub(super) fn list(is_wanted: impl Fn(&Self) -> bool) -> String {
        let wanted = inventory::iter::<Self>().filter(|name| is_wanted(name));
        let mut names: Vec<_> = wanted.map(|name| format!("{name:?}")).collect();
        names.sort();
        names.join(" or ")
    }
}

impl Default for LayoutName {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl fmt::Debug for LayoutName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<'de> Deserialize<'de> for LayoutName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = inventory::iter::<Self>().find(|known| known.0 == name);
        found.copied().ok_or_else(|| {
            let known = Self::list(|_| true);
            de::Error::custom(format!("layout={name:?} is unknown; use {known}"))
        })
    }
}
