//! Reading JSON as a type.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, ErrorKind, Result};

/// Converts one of the service's views to a public type, through the JSON that the other doors
/// publish.
pub(crate) fn convert<T: DeserializeOwned>(view: impl Serialize) -> Result<T> {
    let converted = serde_json::to_value(view).and_then(serde_json::from_value);
    converted.map_err(|cause| Error::new(ErrorKind::Other, cause))
}

/// As `convert`, and also returns the JSON.
pub(crate) fn convert_whole<T: DeserializeOwned>(view: impl Serialize) -> Result<(T, Value)> {
    let json = serde_json::to_value(view).map_err(|cause| Error::new(ErrorKind::Other, cause))?;
    Ok((typed(&json)?, json))
}

/// Reads a value as a `T`. The error quotes the value, since an answer that was paid for must not
/// be lost.
pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| {
        Error::new(
            ErrorKind::Schema,
            format!("the value is no {}: {cause}. It is {value}", std::any::type_name::<T>()),
        )
    })
}

pub(crate) fn parse<T: DeserializeOwned>(what: &str, value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|cause| Error::invalid(format!("{what}: {cause}")))
}
