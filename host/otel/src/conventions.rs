//! An agent's call, in the terms of OpenTelemetry's conventions for generative AI.

use agentprism_core::call::CallInfo;
use agentprism_core::preview::Preview;
use agentprism_core::usage::TokenUsage;
use agentprism_service::maker_of;
use opentelemetry::KeyValue;

pub fn count(tokens: u64) -> i64 {
    tokens.try_into().unwrap_or(i64::MAX)
}

/// The call's provider. An agent with many providers names one in front of its model, as in
/// `provider/model`. Otherwise the provider is the maker of the backend's models.
pub fn provider(call: &CallInfo) -> Option<KeyValue> {
    let named = call.model.as_deref().and_then(|model| model.split_once('/')).map(|(name, _)| name);
    let name = maker_of(named.or(call.backend.as_deref())?);
    Some(KeyValue::new("gen_ai.provider.name", Preview::of_text(name).text))
}

/// The usage attributes. The conventions count cached tokens as input too. An estimate that has
/// only a total gives no attributes.
pub fn usage(usage: &TokenUsage) -> impl Iterator<Item = KeyValue> {
    let input = usage.input.saturating_add(usage.cache_read).saturating_add(usage.cache_write);
    let counts = [
        ("gen_ai.usage.input_tokens", input),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
    ];
    let is_known = input > 0 || usage.output > 0;
    counts
        .into_iter()
        .filter(move |_| is_known)
        .map(|(name, tokens)| KeyValue::new(name, count(tokens)))
}
