//! The `[notify]` table.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NotifyConfig {
    pub command: Words,
    timeout_ms: Option<NonZeroU64>,
}

impl NotifyConfig {
    pub fn timeout(&self) -> Duration {
        self.timeout_ms.map_or(USUAL_TIMEOUT, |millis| Duration::from_millis(millis.get()))
    }
}

/// A program and its arguments, which no shell reads.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Words {
    pub program: String,
    pub args: Vec<String>,
}

impl TryFrom<toml::Value> for Words {
    type Error = &'static str;

    fn try_from(given: toml::Value) -> Result<Self, Self::Error> {
        let words: Vec<String> = given.try_into().unwrap_or_default();
        let (program, args) = words.split_first().filter(|(first, _)| !first.trim().is_empty()).ok_or(
            r#"write a list of the program and its arguments, as in ["sh", "-c", "cat >>notices.jsonl"]"#,
        )?;
        Ok(Self { program: program.clone(), args: args.to_vec() })
    }
}
