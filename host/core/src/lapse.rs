//! Work that did not happen in a run that went on, apart from its failed calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ErrorKind;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Lapse {
    pub kind: LapseKind,
    /// What happened, starting with the place in the script if that is known.
    pub message: String,
    /// Which mistake a [`LapseKind::ScriptMistake`] was. It is stored, and left out of views.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub cause: Option<ErrorKind>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum LapseKind {
    /// An agent was denied a permission, because nobody could be asked.
    Denied,
    /// `parallel` or `pipeline` turned a throw into `null`.
    Thrown,
    /// `parallel` or `pipeline` turned a `TypeError` or a `ReferenceError` into `null`. Those
    /// errors are mistakes in the script itself.
    ScriptMistake,
    /// A call was refused before it began, and the script caught that.
    Refused,
    /// The script made a call and returned without waiting for anything in between.
    NotAwaited,
}

impl Lapse {
    /// The most lapses that a run keeps, not counting the denials that are stored with its calls.
    pub const MOST: usize = 200;

    pub fn new(kind: LapseKind, message: String) -> Self {
        Self { kind, message, cause: None }
    }
}
