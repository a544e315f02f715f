//! Lets one turn fill a provider's prompt cache before other turns whose requests start the same
//! way.
//!
//! A provider caches a prompt only once its reply has begun, so turns that are sent together would
//! each pay to write the entry. Instead the first turn leads, and the rest wait for its reply to
//! begin.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use agentprism_core::agent::{Opening, Setup, TurnRequest};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// Providers cache no fewer than about 1,000 tokens.
const LEAST_CACHED_BYTES: usize = 4 << 10;
/// Providers keep a cache entry for at least five minutes, and this leaves a margin.
const CACHED_FOR: Duration = Duration::from_secs(270);
/// The leader has this many times `limits.cache_wait_ms` to start its agent and send its prompt.
const OPENING_FACTOR: u32 = 3;

/// A hash of all that decides how a request starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Prefix(u64);

impl Prefix {
    /// The prefixes of a first turn, of which there are up to two. One covers the tools and the
    /// system prompt, if those are long enough to cache, which is assumed if the agent
    /// `has_own_prompt`. The other also covers the start of a long prompt.
    pub fn of(request: &TurnRequest, opening: &Opening, has_own_prompt: bool) -> Vec<Self> {
        let TurnRequest { setup, role, prompt, .. } = request;
        let parent = match opening {
            Opening::Fresh => None,
            Opening::Fork(parent) => Some(&parent.id),
            Opening::Resume(_) | Opening::Load(_) | Opening::Continue { .. } => return Vec::new(),
        };
        let instructions = setup.base_instructions.iter().chain(&setup.developer_instructions);
        let has_long_setup =
            has_own_prompt || instructions.map(String::len).sum::<usize>() >= LEAST_CACHED_BYTES;
        let role = role.as_deref().unwrap_or_default();
        let has_long_text = role.len() + prompt.text.len() >= LEAST_CACHED_BYTES;
        if !(has_long_setup || has_long_text) {
            return Vec::new();
        }
        let unnamed = Setup { schema: setup.schema.clone(), ..Setup::default() };
        let mut hasher = DefaultHasher::new();
        (serde_json::json!(setup.for_turn(&unnamed)).to_string(), parent).hash(&mut hasher);
        let of_setup = has_long_setup.then_some(Self(hasher.finish()));
        let start = LEAST_CACHED_BYTES.saturating_sub(role.len()).min(prompt.text.len());
        (role, &prompt.text.as_bytes()[..start]).hash(&mut hasher);
        of_setup.into_iter().chain(has_long_text.then_some(Self(hasher.finish()))).collect()
    }
}

#[derive(Clone, Copy)]
enum Stage {
    /// The leader's session has been opening since this time.
    Opening(Instant),
    Prompted(Instant),
    Cached(Instant),
    /// The leader ended with no reply.
    Abandoned,
}

impl Stage {
    fn holds(self) -> bool {
        match self {
            Self::Opening(_) | Self::Prompted(_) => true,
            Self::Cached(since) => since.elapsed() < CACHED_FOR,
            Self::Abandoned => false,
        }
    }
}

#[derive(Default)]
pub struct Prefixes(Mutex<HashMap<Prefix, watch::Sender<Stage>>>);

/// One turn's share in a prefix, as its leader or as a follower.
pub struct Interest {
    stage: watch::Sender<Stage>,
    leads: bool,
}

impl Prefixes {
    /// Joins each prefix in turn. For a prefix that another turn leads, this waits for that turn's
    /// reply to begin, for a limited time.
    pub async fn take_turns(&self, prefixes: Vec<Prefix>, patience: Duration) -> Vec<Interest> {
        let mut interests = Vec::new();
        for prefix in prefixes {
            let interest = self.join(prefix);
            if !interest.leads {
                outwait(interest.stage.subscribe(), patience).await;
            }
            interests.push(interest);
        }
        interests
    }

    fn join(&self, prefix: Prefix) -> Interest {
        let mut known = self.0.lock();
        if let Some(stage) = known.get(&prefix).filter(|stage| stage.borrow().holds()) {
            return Interest { stage: stage.clone(), leads: false };
        }
        // Drop stale entries, but only when the table would otherwise grow.
        if known.len() == known.capacity() {
            known.retain(|_, stage| stage.borrow().holds());
        }
        let stage = watch::Sender::new(Stage::Opening(Instant::now()));
        known.insert(prefix, stage.clone());
        Interest { stage, leads: true }
    }
}

async fn outwait(mut stage: watch::Receiver<Stage>, patience: Duration) {
    loop {
        let deadline = match *stage.borrow_and_update() {
            Stage::Opening(since) => since + patience * OPENING_FACTOR,
            Stage::Prompted(since) => since + patience,
            Stage::Cached(_) | Stage::Abandoned => return,
        };
        if !matches!(tokio::time::timeout_at(deadline, stage.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

impl Interest {
    pub fn note_prompted(&self) {
        self.stage.send_modify(|stage| {
            if self.leads && matches!(stage, Stage::Opening(_)) {
                *stage = Stage::Prompted(Instant::now());
            }
        });
    }

    /// Notes that a reply has begun. Any turn's reply renews the provider's cache entry.
    pub fn note_cached(self) {
        self.stage.send_replace(Stage::Cached(Instant::now()));
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.stage.send_modify(|stage| {
            if self.leads && !matches!(stage, Stage::Cached(_)) {
                *stage = Stage::Abandoned;
            }
        });
    }
}
