//! The `[limits]` table: what one script, plugin or agent may take from the host.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{ConfigError, Environment};
use crate::run::RunLimits;

const MIB: usize = 1 << 20;
const IDLE_SESSIONS: usize = 64;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub script_bytes: NonZeroUsize,
    pub args_bytes: NonZeroUsize,
    pub result_bytes: NonZeroUsize,
    pub message_bytes: NonZeroUsize,
    pub log_bytes: NonZeroUsize,
    /// The largest transcript of one call. With 0, no transcripts are kept.
    #[serde(deserialize_with = "none_or_a_mebibyte")]
    pub transcript_bytes: usize,
    pub journal_entries: NonZeroUsize,
    pub script_memory_bytes: NonZeroUsize,
    pub plugin_memory_bytes: NonZeroUsize,
    pub sessions: Option<NonZeroUsize>,
    pub pool_size: NonZeroUsize,
    script_cpu_ms: NonZeroUsize,
    repl_cpu_ms: NonZeroUsize,
    repl_drain_ms: NonZeroUsize,
    plugin_cpu_ms: NonZeroUsize,
    handshake_ms: NonZeroUsize,
    backoff_ms: NonZeroUsize,
    cache_wait_ms: u32,
    idle_process_ms: NonZeroUsize,
    loaded_turn_observe_ms: NonZeroUsize,
    loaded_turn_wait_ms: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        let n = |value| NonZeroUsize::new(value).expect("every default is above 0");
        Self {
            script_bytes: n(MIB),
            args_bytes: n(16 * MIB),
            result_bytes: n(16 * MIB),
            message_bytes: n(64 * MIB),
            log_bytes: n(64 * MIB),
            transcript_bytes: 4 * MIB,
            journal_entries: n(1_000_000),
            script_memory_bytes: n(256 * MIB),
            plugin_memory_bytes: n(64 * MIB),
            sessions: None,
            pool_size: n(1),
            script_cpu_ms: n(30_000),
            repl_cpu_ms: n(30_000),
            repl_drain_ms: n(7_200_000),
            plugin_cpu_ms: n(5_000),
            handshake_ms: n(60_000),
            backoff_ms: n(600_000),
            cache_wait_ms: 5_000,
            idle_process_ms: n(30_000),
            loaded_turn_observe_ms: n(1_000),
            loaded_turn_wait_ms: n(900_000),
        }
    }
}

impl Limits {
    pub(super) fn with_environment(mut self, env: &Environment) -> Result<Self, ConfigError> {
        for (name, limit) in [
            ("AGENTPRISM_SCRIPT_CPU_MS", &mut self.script_cpu_ms),
            ("AGENTPRISM_REPL_EVAL_TIMEOUT_MS", &mut self.repl_cpu_ms),
            ("AGENTPRISM_REPL_DRAIN_BOUND_MS", &mut self.repl_drain_ms),
            ("AGENTPRISM_ACP_INIT_TIMEOUT_MS", &mut self.handshake_ms),
            ("AGENTPRISM_ACP_POOL_SIZE", &mut self.pool_size),
            ("AGENTPRISM_ACP_LOADED_TURN_OBSERVE_MS", &mut self.loaded_turn_observe_ms),
            ("AGENTPRISM_ACP_LOADED_TURN_MAX_WAIT_MS", &mut self.loaded_turn_wait_ms),
        ] {
            *limit = env.positive(name)?.unwrap_or(*limit);
        }
        Ok(self)
    }

    /// How many turns one process may run at once.
    pub fn turns(&self) -> usize {
        self.sessions.map_or(RunLimits::MOST_LOCAL_CONCURRENCY as usize, NonZeroUsize::get)
    }

    /// How many idle sessions a run or workspace with this concurrency may keep open. Idle sessions
    /// never wait for free memory, so the default allows only as many as a fan-out needs.
    pub fn idle_sessions(&self, concurrency: u32) -> usize {
        self.sessions.map_or(IDLE_SESSIONS.max(concurrency as usize), NonZeroUsize::get)
    }

    pub fn script_cpu(&self) -> Duration {
        duration(self.script_cpu_ms)
    }

    pub fn repl_cpu(&self) -> Duration {
        duration(self.repl_cpu_ms)
    }

    /// How long a workspace's calls may go on with no client.
    pub fn repl_drain(&self) -> Duration {
        duration(self.repl_drain_ms)
    }

    pub fn plugin_cpu(&self) -> Duration {
        duration(self.plugin_cpu_ms)
    }

    /// How long a call keeps trying through a rate limit or an outage.
    pub fn backoff(&self) -> Duration {
        duration(self.backoff_ms)
    }

    /// How long calls wait for a sibling, whose prompt starts as theirs do, to get the start of its
    /// reply and so fill the provider's prompt cache.
    pub fn cache_wait(&self) -> Duration {
        Duration::from_millis(self.cache_wait_ms.into())
    }

    /// How long a process beyond the pool's size is kept with no session.
    pub fn idle_process(&self) -> Duration {
        duration(self.idle_process_ms)
    }

    /// How long a loaded session is watched for signs that its turn is still running.
    pub fn loaded_turn_observe(&self) -> Duration {
        duration(self.loaded_turn_observe_ms)
    }

    pub fn loaded_turn_wait(&self) -> Duration {
        duration(self.loaded_turn_wait_ms)
    }

    pub fn handshake(&self) -> Duration {
        duration(self.handshake_ms)
    }
}

fn duration(millis: NonZeroUsize) -> Duration {
    Duration::from_millis(millis.get() as u64)
}

/// Refuses a limit between 0 and 1 MiB. A transcript keeps its start and its end, and each of those
/// halves must have room for the largest entry.
fn none_or_a_mebibyte<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    match usize::deserialize(deserializer)? {
        1..MIB => Err(D::Error::custom(format!("write 0 for no transcripts, or at least {MIB}"))),
        bytes => Ok(bytes),
    }
}
