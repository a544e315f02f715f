//! What a session keeps between its turns: its agent, and its worktree.

use std::sync::Arc;

use agentprism_core::CallIndex;
use agentprism_core::agent::{AgentSession, Setup};
use agentprism_core::config::Policy;
use agentprism_core::text::counted;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_engine::worktree;
use agentprism_store::{Durability, StoreError, WorkspaceCall, WorkspaceChange};
use parking_lot::Mutex;
use serde_json::json;

use super::link::Link;
use super::watch::Watch;
use crate::outcome::Rejection;
use crate::{Crew, ask};

pub struct Seat {
    pub founder: String,
    pub link: Arc<Link>,
    held: Mutex<Option<Held>>,
    tree: Mutex<Option<Worktree>>,
}

#[derive(Clone)]
pub struct Held {
    pub session: Arc<dyn AgentSession>,
    pub watch: Arc<Watch>,
    /// Who opened it, and under what policy.
    pub crew: Arc<Crew>,
}

impl Seat {
    pub fn new(founder: String, link: Arc<Link>) -> Self {
        Self { founder, link, held: Mutex::default(), tree: Mutex::default() }
    }

    pub fn session(&self) -> Option<Arc<dyn AgentSession>> {
        self.held.lock().as_ref().map(|held| held.session.clone())
    }

    /// The session, while it has a prompt.
    pub fn prompted(&self) -> Option<Arc<dyn AgentSession>> {
        self.held
            .lock()
            .as_ref()
            .filter(|held| held.watch.is_in_turn())
            .map(|held| held.session.clone())
    }

    pub fn keep(&self, held: Held) {
        *self.held.lock() = Some(held);
    }

    /// One whose process has gone, or that was opened under another policy, is closed.
    pub async fn usable(&self, policy: &Policy) -> Option<Held> {
        let held = self
            .held
            .lock()
            .clone()
            .filter(|held| held.session.is_open() && json!(held.crew.policy) == json!(policy));
        if held.is_none() {
            self.close_session().await;
        }
        held
    }

    async fn close_session(&self) {
        let Some(held) = self.held.lock().take() else { return };
        held.session.close().await;
    }

    /// A worktree with no edits is removed, and a later turn makes it again.
    pub async fn close(&self) {
        self.close_session().await;
        self.keep_edits(true).await;
    }

    /// The worktree is on record before it exists.
    pub async fn enter_worktree(
        &self,
        founder: &WorkspaceCall,
        setup: &mut Setup,
        policy: &Policy,
    ) -> Result<(), Rejection> {
        policy.check_cwd(&setup.cwd, &self.link.project).map_err(|denial| denial.error())?;
        let id = founder.worktree.clone().unwrap_or_default();
        let earlier = self.link.store.read(move |reader| reader.worktree(&id)).await?;
        let owner = worktree::Owner {
            run: self.link.owner.clone(),
            // Ids start again after a reset, and the branches of the earlier ones stay.
            attempt: (self.link.key % 1_000_000) as u32,
            index: CallIndex(ask::number(&self.founder).unwrap_or_default()),
            label: setup.label.clone(),
        };
        let (tree, warning) = worktree::plan(earlier, owner, &setup.cwd, None).await?;
        warning.inspect(|warning| self.link.warn(warning));
        self.save(&tree).await?;
        if worktree::ensure(&tree, founder.session.is_some()).await? {
            // Its process is in the folder that was removed.
            self.close_session().await;
        }
        (setup.cwd, setup.worktree) = (tree.path.clone(), Some(tree.clone().into()));
        *self.tree.lock() = Some(tree);
        Ok(())
    }

    pub async fn keep_edits(&self, is_final: bool) {
        let Some(mut tree) =
            self.tree.lock().take().filter(|tree| tree.state == WorktreeState::Open)
        else {
            return;
        };
        worktree::conclude(&mut tree, is_final).await.inspect(|warning| self.link.warn(warning));
        if let Err(error) = self.save(&tree).await {
            self.link.warn(&error.to_string());
        }
        if tree.state == WorktreeState::Kept {
            self.link.say(format!(
                "{} changed {}, on the branch {}",
                self.founder,
                counted(tree.changed_files, "file"),
                tree.branch
            ));
        }
        *self.tree.lock() = Some(tree).filter(|_| !is_final);
    }

    async fn save(&self, tree: &Worktree) -> Result<(), StoreError> {
        self.link
            .write(
                WorkspaceChange::Worktree(self.founder.clone(), tree.clone().into()),
                Durability::Written,
            )
            .await
    }
}
