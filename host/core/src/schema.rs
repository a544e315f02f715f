//! The check of a value against a JSON Schema that a script wrote.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One way in which a value breaks its schema.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// The keys and indexes that lead to the part of the value that is wrong.
    pub path: Vec<String>,
    /// The key that is required there and missing, if that is the problem.
    pub missing: Option<String>,
    pub problem: String,
}

/// A check can take exponential time, so an implementation must be able to cut one short.
#[async_trait]
pub trait SchemaCheck: Send + Sync {
    /// The error says why the schema cannot be used.
    async fn mismatches(&self, schema: &Value, value: &Value) -> Result<Vec<Mismatch>, String>;
}
