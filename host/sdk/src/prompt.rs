//! What an agent is told.

use agentprism_core::agent;
use serde_json::{Map, Value, json};

use crate::convert::parse;
use crate::{Error, Result};

/// What an agent is told. A string converts to a `Prompt`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Prompt {
    text: String,
    images: Vec<Value>,
    meta: Map<String, Value>,
}

impl Prompt {
    /// A prompt with only text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new(), meta: Map::new() }
    }

    /// Adds an image, such as `image/png`.
    pub fn image(mut self, mime_type: &str, base64: &str) -> Self {
        self.images.push(json!({"mimeType": mime_type, "data": base64}));
        self
    }

    /// Sets a key of the ACP prompt's `_meta`.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    pub(crate) fn checked(self) -> Result<agent::Prompt> {
        if self.text.trim().is_empty() {
            return Err(Error::invalid("the prompt is blank"));
        }
        Ok(agent::Prompt {
            text: self.text,
            images: parse("an image", self.images.into())?,
            meta: self.meta,
        })
    }
}

impl<S: Into<String>> From<S> for Prompt {
    fn from(text: S) -> Self {
        Self::new(text)
    }
}
