//! Says who answers a run's permission requests, checkpoints and approvals while this process owns
//! the run.

use std::sync::Arc;

use agentprism_core::agent::{NobodyToAsk, Permission, PermissionResolver, Unattended};
use agentprism_core::approval::Approver;
use agentprism_core::checkpoint::CheckpointHandler;
use agentprism_core::settings::{GivenSettings, PermissionMode};
use async_trait::async_trait;

#[derive(Default)]
pub struct Attendant {
    /// These settings are stored with the run.
    pub settings: GivenSettings,
    pub asker: Asker,
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub approver: Option<Arc<dyn Approver>>,
    pub offer: Option<Arc<dyn ResumeOffer>>,
}

/// Whom a door can ask about an agent's request for permission.
#[derive(Clone, Default)]
pub enum Asker {
    /// This resolver answers every request, whatever the run's settings say.
    Own(Arc<dyn PermissionResolver>),
    /// This resolver answers unless the run's settings allow or deny all requests.
    Usual(Arc<dyn PermissionResolver>),
    #[default]
    Nobody,
}

/// Asks whether to resume a paused run, in place of starting the same one again.
#[async_trait]
pub trait ResumeOffer: Send + Sync {
    async fn accepts(&self, question: &str) -> bool;
}

impl Attendant {
    /// Makes an attendant that leaves permission requests pending until some process answers them.
    pub fn remote(settings: GivenSettings) -> Self {
        Self { settings, asker: Asker::Usual(Arc::new(Unattended)), ..Self::default() }
    }
}

impl Asker {
    pub fn resolver(&self, mode: Option<PermissionMode>) -> Arc<dyn PermissionResolver> {
        match (self, mode) {
            (Self::Own(resolver), _) => resolver.clone(),
            (_, Some(PermissionMode::Allow)) => Arc::new(Permission::Allow),
            (_, Some(PermissionMode::Deny)) => Arc::new(Permission::Deny),
            (Self::Usual(resolver), _) => resolver.clone(),
            (Self::Nobody, Some(PermissionMode::Wait)) => Arc::new(Unattended),
            (Self::Nobody, None) => Arc::new(NobodyToAsk),
        }
    }
}
