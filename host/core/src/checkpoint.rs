//! A script's question for a person.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::permission::AnswerChannel;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    pub prompt: String,
    /// The name by which the checkpoint can be answered in advance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub kind: CheckpointKind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    pub headless: Headless,
    /// How long a person has to answer, before `headless` applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CheckpointKind {
    #[default]
    Confirm,
    Input,
    Select,
}

/// What happens when there is nobody to ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Headless {
    Default,
    Abort,
    #[default]
    Pause,
}

impl Checkpoint {
    /// The checkpoint's answer when there is nobody to ask, or `None` if it must pause or abort
    /// then.
    pub fn unattended(&self) -> Option<Value> {
        let implied = (self.kind == CheckpointKind::Confirm).then_some(Value::Bool(true));
        self.default.clone().or(implied).filter(|_| self.headless == Headless::Default)
    }

    /// Checks that the default suits the checkpoint's kind. This is stricter than `check_answer`,
    /// because nobody is watching when a default is taken.
    pub fn check_default(&self) -> Result<(), String> {
        match (self.kind, &self.default) {
            (_, None | Some(Value::Bool(false))) => Ok(()),
            (CheckpointKind::Confirm, Some(Value::Bool(true))) => Ok(()),
            (CheckpointKind::Confirm, Some(_)) => Err(
                "a confirm takes true or false. For text, give the kind \"input\" or \"select\""
                    .to_owned(),
            ),
            (CheckpointKind::Input, Some(Value::String(_))) => Ok(()),
            (CheckpointKind::Input, Some(_)) => Err("an input takes a string, or false".to_owned()),
            (CheckpointKind::Select, Some(default)) => self.check_answer(default),
        }
    }

    /// What an answer looks like, for a hint.
    pub fn answer_form(&self) -> String {
        match self.kind {
            CheckpointKind::Confirm => "true or false".to_owned(),
            CheckpointKind::Input => "a JSON string".to_owned(),
            CheckpointKind::Select => format!("one of {}", Value::from(self.choices.clone())),
        }
    }

    /// Refuses an answer that is clearly a mistake, since an answer cannot be taken back. `false`
    /// declines a checkpoint of any kind.
    pub fn check_answer(&self, answer: &Value) -> Result<(), String> {
        let text = answer.as_str();
        let is_one_of = |words: &[&str]| text.is_some_and(|t| words.contains(&&*t.to_lowercase()));
        match self.kind {
            CheckpointKind::Select
                if *answer != false && !self.choices.iter().any(|c| text == Some(c)) =>
            {
                Err(format!(
                    "the answer must be one of {}, or false",
                    Value::from(self.choices.clone())
                ))
            }
            CheckpointKind::Confirm if text.is_some() && !is_one_of(&["y", "yes", "true"]) => {
                Err(format!(
                    "a script takes the text {answer} for yes. To decline, answer false. To agree, true"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// A way to reach a person while the run is live.
#[async_trait]
pub trait CheckpointHandler: Send + Sync {
    /// Returns nothing if the person puts it off, which pauses the run. Dropping the future withdraws the question.
    async fn ask(&self, checkpoint: &Checkpoint) -> Option<Value>;

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Library
    }
}
