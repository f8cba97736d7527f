//! Why a piece of text cannot be read. The caller knows the file and line, and adds them.

const SHOWN_CHARS: usize = 60;

/// Why a record cannot be read.
#[derive(Debug)]
pub struct Fault {
    /// What is wrong, and the way out.
    pub cause: String,
    /// False where the file as a whole is in doubt, so that skipping records would mislead.
    pub skippable: bool,
}

impl Fault {
    /// A fault that fails its file, even where bad records are skipped.
    pub fn fatal(cause: String) -> Self {
        Self {
            cause,
            skippable: false,
        }
    }

    /// Names the column that the fault is in.
    #[must_use]
    pub fn in_column(self, name: &str) -> Self {
        Self {
            cause: format!("column {}: {}", shown(name), self.cause),
            ..self
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self {
            cause,
            skippable: true,
        }
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

/// The start of a text, quoted for a message.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
