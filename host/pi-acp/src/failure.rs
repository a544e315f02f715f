//! Errors for the client. pi's own errors are plain strings, so most of this file classifies them.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use agent_client_protocol::v1::schema::{SessionId, Usage};
use agent_client_protocol::{self as acp, ErrorCode};
use serde::Serialize;

use crate::pi::Fault;
use crate::pi::wire::HttpResponse;

pub const HOW_TO_LOG_IN: &str =
    "Run `pi` and enter /login, or put your provider's API key in the environment.";

// Matched against the message in lower case, with a space for each `_`.
const AUTH: &str = "no api key|invalid api key|api key not valid|authentication error|\
    authentication failed|no model selected|token refresh failed|invalid grant";
const USAGE_LIMIT: &str = "usage limit|usagelimit|reached your monthly|reached today's|\
    allowance reached";
const NO_CREDIT: &str = "insufficient quota|insufficient credit|insufficient balance|\
    credit balance|available balance|out of budget";
const RATE_LIMIT: &str = "rate limit|too many requests|throttling|resourceexhausted|\
    resource exhausted";
const OVERFLOW: &str = "context length|context window|context size|prompt is too long|\
    prompt too long|input is too long|request too large|input token count|maximum prompt length|\
    maximum allowed input length|reduce the length of the messages|too many tokens|token limit";
const SERVER: &str = "overloaded|server error|internal error|api error\"|unavailable|at capacity|\
    terminated|connection|network|socket|fetch failed|other side closed|timed out|timeout|econn|\
    enotfound|eai again|upstream|stream ended|stream disconnected|stream was interrupted|\
    ended without|empty response";

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A missing login has a JSON-RPC code of its own, and so is sent with no `errorKind`.
    Auth,
    RateLimit,
    ServerError,
    UsageLimit,
    BillingError,
    ContextOverflow,
    AgentExited,
    Other,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(skip)]
    message: String,
    #[serde(rename = "errorKind", skip_serializing_if = "Kind::is_auth")]
    kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resets_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Kind {
    fn is_auth(&self) -> bool {
        *self == Self::Auth
    }
}

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { message: message.into(), kind, status: None, resets_at: None, usage: None }
    }

    pub fn classify(message: String, response: Option<HttpResponse>) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::classify_at(now.as_secs(), message, response)
    }

    fn classify_at(now: u64, message: String, response: Option<HttpResponse>) -> Self {
        // A stream that broke began with a 200, which says nothing about the failure.
        let response = response.filter(|response| response.status >= 400);
        let status = response.as_ref().map(|it| it.status).or_else(|| status_in(&message));
        let response = response.unwrap_or_default();
        let text = message.to_lowercase().replace('_', " ");
        let says = |phrases: &str| phrases.split('|').any(|phrase| text.contains(phrase));
        let is_spent = response.limit_status.as_deref() == Some("rejected");

        let kind = match status {
            Some(401) => Kind::Auth,
            Some(429) if is_spent => Kind::UsageLimit,
            _ if says(USAGE_LIMIT) => Kind::UsageLimit,
            Some(402) => Kind::BillingError,
            _ if says(NO_CREDIT) => Kind::BillingError,
            Some(429) => Kind::RateLimit,
            Some(413) => Kind::ContextOverflow,
            Some(408 | 500..) => Kind::ServerError,
            _ if says(AUTH) => Kind::Auth,
            _ if says(RATE_LIMIT) => Kind::RateLimit,
            _ if says(OVERFLOW) => Kind::ContextOverflow,
            _ if says("billing") => Kind::BillingError,
            None if says(SERVER) => Kind::ServerError,
            _ => Kind::Other,
        };

        let seconds = |header: Option<String>| header?.trim().parse::<u64>().ok();
        let delay = number_after(&text, "\"resets in seconds\"")
            .or_else(|| number_after(&text, "try again in ~")?.checked_mul(60))
            .or(seconds(response.retry_after));
        // Anthropic sends the reset time with every response, so it counts only if the allowance is
        // spent.
        let resets_at = seconds(response.limit_reset)
            .filter(|_| is_spent)
            .or_else(|| number_after(&text, "\"resets at\""))
            .or_else(|| now.checked_add(delay?))
            .filter(|_| matches!(kind, Kind::RateLimit | Kind::UsageLimit));
        Self { message, kind, status, resets_at, usage: None }
    }
}

/// From `401: {…}`, `401 {…}` or `NAME API error (401): {…}`.
fn status_in(message: &str) -> Option<u16> {
    let start = message.split_once("API error (").map_or(message, |(_, rest)| rest);
    let digits = start.split([' ', ':', ')']).next()?;
    digits.parse().ok().filter(|status| (400..600).contains(status))
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    let rest = text.split_once(label)?.1.trim_start_matches([':', ' ']);
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl From<Failure> for acp::Error {
    fn from(failure: Failure) -> Self {
        let is_auth = failure.kind.is_auth();
        let code = if is_auth { ErrorCode::AUTH_REQUIRED } else { ErrorCode::INTERNAL_ERROR };
        let data = serde_json::to_value(&failure).ok();
        Self::new(code, failure.message).data(data)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(message) => Self::classify(message, None),
            Fault::Exited(message) => Self::new(Kind::AgentExited, message),
            Fault::Silent | Fault::Garbled(_) => Self::new(Kind::Other, fault.to_string()),
        }
    }
}

impl From<Fault> for acp::Error {
    fn from(fault: Fault) -> Self {
        Failure::from(fault).into()
    }
}

pub fn other(message: impl Into<String>) -> acp::Error {
    Failure::new(Kind::Other, message).into()
}

pub fn invalid(message: impl Into<String>) -> acp::Error {
    acp::Error::new(ErrorCode::INVALID_PARAMS, message)
}

pub fn busy(message: &str) -> acp::Error {
    acp::Error::new(ErrorCode::INVALID_REQUEST, message)
}

pub fn no_session(id: &SessionId, state: &str) -> acp::Error {
    let message = format!("there is no {state} session with the id {id}");
    acp::Error::new(ErrorCode::RESOURCE_NOT_FOUND, message)
        .data(serde_json::json!({ "sessionId": id }))
}

/// Runs file work on a blocking thread. `job` completes the error message "cannot …".
pub async fn blocking<T: Send + 'static>(
    job: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> acp::Result<T> {
    let result = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    result.map_err(|error| other(format!("cannot {job}: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_alone_are_classified() {
        use Kind::*;
        for (message, kind, status) in [
            (r#"401: {"code":"invalid_api_key"}"#, Auth, Some(401)),
            ("OpenAI API error (401): {}", Auth, Some(401)),
            ("No API key found for fake.", Auth, None),
            ("429 Rate limit reached. Add a card at /account/billing", RateLimit, Some(429)),
            ("429 too many tokens per minute", RateLimit, Some(429)),
            (r#"429: {"type":"usage_limit_reached"}"#, UsageLimit, Some(429)),
            (r#"429: {"code":"insufficient_quota"}"#, BillingError, Some(429)),
            ("400 Your credit balance is too low.", BillingError, Some(400)),
            ("400 prompt is too long: 401000 tokens", ContextOverflow, Some(400)),
            ("context_length_exceeded: too much", ContextOverflow, None),
            ("529 {}", ServerError, Some(529)),
            (r#"{"type":"overloaded_error"}"#, ServerError, None),
            ("terminated", ServerError, None),
            ("400 bad timeout parameter", Other, Some(400)),
            ("403 not for you", Other, Some(403)),
            ("", Other, None),
        ] {
            let failure = Failure::classify(message.to_owned(), None);
            assert_eq!((failure.kind, failure.status), (kind, status), "{message}");
        }
    }

    #[test]
    fn a_limit_says_when_it_resets() {
        let check = |message: &str, response: &str, expected: (Kind, Option<u64>)| {
            let response = serde_json::from_str(response).unwrap();
            let failure = Failure::classify_at(1000, message.to_owned(), response);
            assert_eq!((failure.kind, failure.resets_at), expected, "{message}");
        };
        let spent = r#"{"status":429,"limitStatus":"rejected","limitReset":"5000"}"#;
        let passing =
            r#"{"status":429,"limitStatus":"allowed","limitReset":"5000","retryAfter":"7"}"#;
        check("rate_limit_error", spent, (Kind::UsageLimit, Some(5000)));
        check("rate_limit_error", passing, (Kind::RateLimit, Some(1007)));
        check(r#"usage_limit_reached "resets_at": 42}"#, "null", (Kind::UsageLimit, Some(42)));
        check("Usage limit. Try again in ~2 min.", "null", (Kind::UsageLimit, Some(1120)));
        check("terminated", r#"{"status":200,"retryAfter":"7"}"#, (Kind::ServerError, None));
    }
}
