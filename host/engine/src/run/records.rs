//! What a run's calls write to the store themselves, while they run.

use std::time::Duration;

use agentprism_calls::{Records, TurnId};
use agentprism_core::CallIndex;
use agentprism_core::agent::SessionRef;
use agentprism_core::event::Event;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::{Leftover, Worktree};
use agentprism_store::{
    Change, Durability, Exchange, Patience, Presence, RunRecord, RunWriter, Store, StoreError,
};
use async_trait::async_trait;
use serde_json::Value;

use super::RunLinks;

/// How long a process that is shutting down waits for a store that cannot take its writes.
const LAST_WAIT: Duration = Duration::from_secs(3);

pub struct RunRecords {
    pub run: RunRecord,
    pub store: Store,
    pub writer: RunWriter,
    /// A comparison must leave its baseline's sessions as they are, and may be on another backend.
    pub is_comparison: bool,
}

#[async_trait]
impl Records for RunRecords {
    async fn save_session(&self, turn: TurnId, session: &SessionRef) -> Result<(), StoreError> {
        let change = Change::CallSession(turn.call, session.clone());
        self.writer.write(&mut vec![change], Durability::Written).await
    }

    async fn save_worktree(
        &self,
        tree: &Worktree,
        call: Option<(TurnId, Option<Leftover>)>,
    ) -> Result<(), StoreError> {
        let (worktree, tip) = (tree.id.clone(), tree.commit().to_owned());
        let stay = call.map(|(turn, leftover)| Change::CallStay {
            call: turn.call,
            worktree,
            tip,
            leftover,
        });
        let mut changes = [Change::Worktree(tree.clone().into())].into_iter().chain(stay).collect();
        self.writer.write(&mut changes, Durability::Written).await
    }

    async fn save_answer(
        &self,
        call: CallIndex,
        answer: &Value,
        spend: Spend,
    ) -> Result<(), StoreError> {
        let progress = Change::CallProgress { call, spend, presence: Presence::default() };
        let mut changes = vec![progress, Change::CallAnswer(call, answer.to_string())];
        self.writer.write(&mut changes, Durability::Synced).await
    }

    async fn forget_answer(&self, call: CallIndex) -> Result<(), StoreError> {
        self.writer.write(&mut vec![Change::ForgetAnswer(call)], Durability::Synced).await
    }

    async fn take_session(
        &self,
        from: CallIndex,
        is_fork: bool,
        is_elsewhere: bool,
    ) -> Result<Option<Vec<Exchange>>, StoreError> {
        let (run, must_retell) = (self.run.clone(), self.is_comparison || is_elsewhere);
        // Even an empty write waits for the queued writes, which the read below depends on.
        let mut claim =
            Vec::from_iter((!is_fork && !must_retell).then_some(Change::ContinueTurn(from)));
        self.writer.write(&mut claim, Durability::Written).await?;
        self.store
            .read(move |reader| {
                let has_moved_on = must_retell || reader.is_continued_elsewhere(&run, from)?;
                has_moved_on.then(|| reader.conversation(&run, from)).transpose()
            })
            .await
    }
}

/// Reports why the run is stalled while the store cannot take its writes, and ends that wait at a
/// shutdown.
pub async fn watch_for_delays<T>(writer: &RunWriter, links: &RunLinks) -> T {
    let report = async {
        let (mut delays, mut told) = (writer.delays(), String::new());
        while delays.changed().await.is_ok() {
            let cause = delays.borrow_and_update().as_ref().map(ToString::to_string);
            let Some(cause) = cause.filter(|cause| *cause != told) else { continue };
            let message = format!(
                "{cause}. The run waits, and keeps its agents' answers until they can be written"
            );
            // A run that nobody watches, as in the daemon, has only the log.
            if links.events.try_send(Event::Warning { message: message.clone() }).is_err() {
                tracing::warn!("{message}");
            }
            told = cause;
        }
    };
    let give_up = async {
        links.shutdown.cancelled().await;
        tokio::time::sleep(LAST_WAIT).await;
        writer.set_patience(Patience::Spent);
    };
    tokio::join!(report, give_up);
    std::future::pending().await
}
