//! The ids of runs, calls and models.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The start time in milliseconds and six random characters, both in base 36.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct RunId(String);

impl RunId {
    pub fn generate() -> Self {
        let digit = |value: u128| char::from_digit((value % 36) as u32, 36).unwrap_or('0');
        let now = u128::from(crate::time::Timestamp::now().0);
        let time = (0..=now.max(1).ilog(36)).rev().map(|place| digit(now / 36u128.pow(place)));
        let random = (0..6).map(|_| fastrand::digit(36));
        Self(time.chain(['-']).chain(random).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a run id is two groups of lower-case letters and digits, such as mjl2x0a1-4fk9zq")]
pub struct InvalidRunId;

impl TryFrom<String> for RunId {
    type Error = InvalidRunId;

    fn try_from(text: String) -> Result<Self, InvalidRunId> {
        let is_group = |group: &str| {
            !group.is_empty() && group.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        };
        match text.split_once('-') {
            Some((time, random)) if text.len() <= 128 && is_group(time) && is_group(random) => {
                Ok(Self(text))
            }
            _ => Err(InvalidRunId),
        }
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Counts a run's calls from 0, in the order that the script made them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct CallIndex(pub u32);

impl fmt::Display for CallIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns `backend/model`, or just `backend` if there is no model.
pub fn model_spec(backend: &str, model: Option<&str>) -> String {
    model.map_or_else(|| backend.to_owned(), |model| format!("{backend}/{model}"))
}

#[cfg(test)]
mod tests {
    use super::RunId;

    #[test]
    fn a_generated_id_parses_and_a_path_does_not() {
        let id = RunId::generate();
        assert_eq!(id.as_str().parse::<RunId>().unwrap(), id);
        for wrong in ["", "abc", "a-b-c", "../a-b", "A-b", "a-"] {
            assert!(wrong.parse::<RunId>().is_err(), "{wrong}");
        }
    }
}
