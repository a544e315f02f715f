//! Classifies a failure by the provider's message, for agents that pass on nothing else.

use super::FailureKind;

/// The first kind that matches wins. The order matters, since a message about a spent quota may
/// also call it a rate limit.
const PHRASES: [(FailureKind, &[&str]); 4] = [
    (
        FailureKind::Quota,
        &[
            "usage limit",
            "current quota",
            "daily quota",
            "quota will reset",
            "quota exceeded",
            "no quota",
            "insufficient_quota",
            "insufficient quota",
            "insufficient balance",
            "insufficient credit",
            "insufficient funds",
            "credit balance",
        ],
    ),
    (
        FailureKind::ContextOverflow,
        &[
            "context window",
            "context length",
            "prompt is too long",
            "prompt as too long",
            "maximum number of tokens",
        ],
    ),
    (
        FailureKind::Login,
        &["401", "unauthorized", "api key", "api-key", "api_key", "authentication"],
    ),
    (
        FailureKind::Passing,
        &[
            "429",
            "500",
            "502",
            "503",
            "504",
            "529",
            "rate limit",
            "too many requests",
            "overloaded",
            "exhausted",
            "unavailable",
            "server error",
            "gateway",
            "connection",
            "connect to",
            "timed out",
        ],
    ),
];

/// Classifies a failure by the words of the provider's message, which are often all that an agent
/// passes on.
pub fn classify_words(message: &str) -> FailureKind {
    classify(message, false)
}

/// A mention of billing means a spent quota, except in a rate limit, where it is only advice on how
/// to raise the limit.
fn classify(message: &str, is_rate_limit: bool) -> FailureKind {
    let message = message.to_lowercase();
    let is_rate_limit = is_rate_limit
        || ["429", "rate limit", "too many requests"].iter().any(|phrase| says(&message, phrase));
    if !is_rate_limit && says(&message, "billing") {
        return FailureKind::Quota;
    }
    let found = PHRASES.iter().find(|(_, all)| all.iter().any(|phrase| says(&message, phrase)));
    found.map_or(FailureKind::Other, |(kind, _)| *kind)
}

/// Classifies a failure by the provider's HTTP status, and by its message where the status is
/// ambiguous.
pub fn classify_status(status: u64, message: &str) -> FailureKind {
    match (status, classify(message, status == 429)) {
        (401, _) => FailureKind::Login,
        (402, _) | (400..=499, FailureKind::Quota) => FailureKind::Quota,
        (408 | 409 | 429 | 500..=599, _) => FailureKind::Passing,
        (400 | 403, FailureKind::Login) => FailureKind::Login,
        (_, FailureKind::ContextOverflow) => FailureKind::ContextOverflow,
        _ => FailureKind::Other,
    }
}

/// Whether the message has the phrase at the start of a word, with no digit after it. So "500" is
/// not found in "at most 15000 tokens".
fn says(message: &str, phrase: &str) -> bool {
    message.match_indices(phrase).any(|(at, _)| {
        !message[..at].ends_with(char::is_alphanumeric)
            && !message[at + phrase.len()..].starts_with(char::is_numeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_that_mentions_billing_is_no_spent_quota() {
        let advice = "Add a card at /account/billing";
        assert!(matches!(classify_status(429, advice), FailureKind::Passing));
        let worded = classify_words(&format!("Rate limit reached. {advice}"));
        assert!(matches!(worded, FailureKind::Passing));
        assert!(matches!(classify_status(403, advice), FailureKind::Quota));
        let spent = classify_status(429, "You exceeded your current quota. Check your billing.");
        assert!(matches!(spent, FailureKind::Quota));
    }

    #[test]
    fn missing_rights_are_no_spent_quota() {
        let scopes = classify_status(403, "Request had insufficient authentication scopes.");
        assert!(matches!(scopes, FailureKind::Login));
        assert!(matches!(classify_status(400, "Insufficient Balance"), FailureKind::Quota));
    }
}
