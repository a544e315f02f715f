//! The `OTEL_*` variables that the SDK leaves to its caller.

use std::time::Duration;

use agentprism_core::config::Environment;
use opentelemetry_otlp::Protocol;

const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const USUAL_CONTENT_BYTES: usize = 8192;
const USUAL_TIMEOUT_MS: u64 = 10_000;

/// How one signal is sent.
pub struct Route {
    pub protocol: Protocol,
    pub timeout: Duration,
}

fn word(environment: &Environment, name: &str) -> Option<String> {
    Some(environment.get(name)?.to_string_lossy().trim().to_lowercase())
}

fn is_true(environment: &Environment, name: &str) -> bool {
    word(environment, name).is_some_and(|value| value == "true")
}

/// `signal` is `TRACES` or `METRICS`. Returns nothing if it is not to be exported.
pub fn route(environment: &Environment, signal: &str) -> Result<Option<Route>, String> {
    let option = |name: &str| {
        let names =
            [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
        names.into_iter().find_map(|name| Some((word(environment, &name)?, name)))
    };
    let exporters = format!("OTEL_{signal}_EXPORTER");
    match word(environment, &exporters).as_deref() {
        _ if is_true(environment, "OTEL_SDK_DISABLED") => return Ok(None),
        Some("none") => return Ok(None),
        None if option("ENDPOINT").is_none() => return Ok(None),
        Some(named) if !named.split(',').any(|name| name.trim() == "otlp") => {
            return Err(format!("{exporters} is \"{named}\". Write otlp or none"));
        }
        _ => {}
    }
    if let Some((endpoint, name)) = option("ENDPOINT")
        && !["http://", "https://"].iter().any(|scheme| endpoint.starts_with(scheme))
    {
        return Err(format!("{name} must start with http:// or https://"));
    }
    let protocol = match option("PROTOCOL") {
        Some((value, _)) if value == "http/json" => Protocol::HttpJson,
        Some((value, name)) if value != "http/protobuf" => {
            return Err(format!(
                "{name} is \"{value}\". Write http/protobuf or http/json, with the collector's HTTP port (usually 4318)"
            ));
        }
        _ => Protocol::HttpBinary,
    };
    let millis = option("TIMEOUT").and_then(|(value, _)| value.parse().ok());
    Ok(Some(Route { protocol, timeout: Duration::from_millis(millis.unwrap_or(USUAL_TIMEOUT_MS)) }))
}

/// How much of each prompt, result, input and output to capture, if any is asked for.
pub fn content_bytes(environment: &Environment) -> Option<usize> {
    let names = ["OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"];
    let limit = names.iter().find_map(|name| word(environment, name)?.parse::<u32>().ok());
    is_true(environment, CAPTURE).then(|| limit.map_or(USUAL_CONTENT_BYTES, |limit| limit as usize))
}

/// A warning, if a client of the daemon sets an `OTEL_*` variable to a value that the daemon does
/// not have.
pub fn ignored(client: &Environment, own: &Environment) -> Option<String> {
    let names = client.variables.keys().filter_map(|name| name.to_str());
    let mut set = names.filter(|name| name.starts_with("OTEL_") && client.get(name).is_some());
    let name = set.find(|name| client.get(name) != own.get(name))?;
    Some(format!(
        "{name} is ignored, since telemetry follows the variables of the process that runs the \
         workflow. If that is the daemon, use `agentprism daemon stop` and start it with them"
    ))
}
