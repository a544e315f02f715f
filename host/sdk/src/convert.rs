//! Reading JSON as a type.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, ErrorKind, Result};

/// Reads one of the service's views as a public type, by the JSON that the other doors publish.
pub(crate) fn convert<T: DeserializeOwned>(view: impl Serialize) -> Result<T> {
    let converted = serde_json::to_value(view).and_then(serde_json::from_value);
    converted.map_err(|cause| Error::new(ErrorKind::Other, cause))
}

/// The same, with that JSON beside it.
pub(crate) fn convert_whole<T: DeserializeOwned>(view: impl Serialize) -> Result<(T, Value)> {
    let json = serde_json::to_value(view).map_err(|cause| Error::new(ErrorKind::Other, cause))?;
    Ok((typed(&json)?, json))
}

/// The error holds the value, since it has been paid for.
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
