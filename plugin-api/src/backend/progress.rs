//! A turn that a plugin follows while it runs, and the usage that it counts.

use serde_json::Value;

use super::bindings::agentprism::backend::connection;
use super::bindings::agentprism::backend::progress::{self, Ending, Event, Treatment, Usage};
use super::session::{parse, reply, response_of};
use super::{Reply, Selector};

impl Selector {
    /// The notifications of this method. The plugin gets a copy of each.
    pub fn method(method: &str) -> Self {
        let places = vec![("/method".to_owned(), Some(method.to_owned()))];
        Self { places, treatment: Treatment::Copy }
    }

    /// The session updates of this kind, such as `usage_update`.
    pub fn update(kind: &str) -> Self {
        Self::method("session/update").with("/update/sessionUpdate", kind)
    }

    /// Selects only the notifications whose params have this text at this JSON pointer.
    pub fn with(mut self, pointer: &str, text: &str) -> Self {
        self.places.push((format!("/params{pointer}"), Some(text.to_owned())));
        self
    }

    /// Selects only the notifications whose params have a value at this JSON pointer.
    pub fn having(mut self, pointer: &str) -> Self {
        self.places.push((format!("/params{pointer}"), None));
        self
    }

    /// Gives the notifications to the plugin alone, with their strings cut at 1 KiB. Use this for
    /// large notifications.
    pub fn in_outline(self) -> Self {
        Self { treatment: Treatment::Outline, ..self }
    }
}

/// What happened next in a [`Turn`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress {
    /// A notification that was selected.
    #[non_exhaustive]
    Notified {
        /// Its method.
        method: String,
        /// Its params.
        params: Value,
        /// How many messages the agent had begun before it.
        after_messages: usize,
    },
    /// Nothing came within the time given to [`Turn::waking_every`].
    Quiet,
}

/// A prompt that is running. Iterate over it, and then [`finish`](Self::finish) it.
#[derive(Debug)]
pub struct Turn {
    patience_ms: Option<u32>,
    ending: Option<Ending>,
}

impl Turn {
    pub(super) fn start(params: &Value, selectors: &[Selector]) -> Self {
        progress::start(&params.to_string(), selectors);
        Self { patience_ms: None, ending: None }
    }

    /// Gives [`Progress::Quiet`] whenever nothing has come for this long.
    pub fn waking_every(self, millis: u32) -> Self {
        Self { patience_ms: Some(millis), ..self }
    }

    /// Waits for the turn's end.
    pub fn finish(mut self) -> Reply {
        self.by_ref().for_each(drop);
        let Ending { response, lost_messages, was_cancelled } = self.ending.expect("it has ended");
        let reply = reply(response_of(response), connection::take_transcript());
        Reply { lost_messages: lost_messages as usize, was_cancelled, ..reply }
    }
}

impl Iterator for Turn {
    type Item = Progress;

    fn next(&mut self) -> Option<Progress> {
        if self.ending.is_some() {
            return None;
        }
        match progress::next(self.patience_ms) {
            Event::Quiet => Some(Progress::Quiet),
            Event::Notified(followed) => Some(Progress::Notified {
                method: followed.notification.method,
                params: parse(&followed.notification.params),
                after_messages: followed.after_messages as usize,
            }),
            Event::Ended(ending) => {
                self.ending = Some(ending);
                None
            }
        }
    }
}

/// What one or more requests to a model used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    /// Input tokens, not counting cached ones.
    pub input: u64,
    /// Output tokens, including reasoning.
    pub output: u64,
    /// Read from the cache.
    pub cache_read: u64,
    /// Written to the cache.
    pub cache_write: u64,
}

impl Tokens {
    /// Reads the fields for input, output, cache reads and cache writes. A missing one is 0.
    pub fn read(usage: &Value, fields: [&str; 4]) -> Self {
        let [input, output, cache_read, cache_write] =
            fields.map(|field| usage[field].as_u64().unwrap_or(0));
        Self { input, output, cache_read, cache_write }
    }

    /// Reads ACP's `usage`.
    pub fn of_acp(usage: &Value) -> Self {
        Self::read(usage, ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"])
    }

    /// Subtracts the cached tokens from `input`, for an agent that counts them in both.
    pub fn with_cache_apart(self) -> Self {
        let cached = self.cache_read.saturating_add(self.cache_write);
        Self { input: self.input.saturating_sub(cached), ..self }
    }

    /// The sum of all four counts.
    pub fn total(&self) -> u64 {
        [self.output, self.cache_read, self.cache_write]
            .into_iter()
            .fold(self.input, u64::saturating_add)
    }
}

/// What a prompt has used so far, by model.
#[derive(Clone, Debug, Default)]
pub struct Tally(Vec<Usage>);

impl Tally {
    /// Adds tokens. With no `model`, they count for the session's model. With no `cost`, the host
    /// prices them.
    pub fn add(&mut self, model: Option<&str>, tokens: Tokens, cost: Option<f64>) {
        let cost = cost.filter(|cost| *cost > 0.0);
        let is_same = |known: &Usage| {
            known.model.as_deref() == model && known.cost.is_some() == cost.is_some()
        };
        let place = self.0.iter().position(is_same).unwrap_or_else(|| {
            let model = model.map(str::to_owned);
            self.0.push(Usage {
                model,
                input: 0,
                output: 0,
                cache_read: 0,
                cache_write: 0,
                cost: None,
            });
            self.0.len() - 1
        });
        let sum = &mut self.0[place];
        sum.input = sum.input.saturating_add(tokens.input);
        sum.output = sum.output.saturating_add(tokens.output);
        sum.cache_read = sum.cache_read.saturating_add(tokens.cache_read);
        sum.cache_write = sum.cache_write.saturating_add(tokens.cache_write);
        sum.cost = cost.map(|cost| cost + sum.cost.unwrap_or(0.0));
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reports the tally to the host. It replaces any earlier report, and the `usage` in the
    /// prompt's response. `is_partial` says that the agent used more than the tally has.
    pub fn report(&self, is_partial: bool) {
        progress::report(&self.0, is_partial);
    }
}
