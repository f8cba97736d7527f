//! What can be said of some rows without reading them.

/// Which of the summarised rows pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    NoRow,
    Unknown,
    EveryRow,
}

impl From<bool> for Verdict {
    fn from(passes: bool) -> Self {
        if passes { Self::EveryRow } else { Self::NoRow }
    }
}

impl Verdict {
    /// The verdict on two sets of rows taken together.
    pub fn with(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }
}
