//! Follows a run that this process owns: shows its progress, and asks its questions if a person is
//! at the terminal.

use std::sync::Arc;

use agentprism_core::settings::{GivenSettings, PermissionMode};
use agentprism_service::view::Outcome;
use agentprism_service::{Asker, Attendant, Service, Started};

use crate::person::Person;
use crate::progress::{Requests, Screen};
use crate::signals::termination;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Permissions {
    /// With no terminal, wait for `agentprism answer`
    Ask,
    Allow,
    Deny,
}

impl From<Permissions> for PermissionMode {
    fn from(permissions: Permissions) -> Self {
        match permissions {
            Permissions::Ask => Self::Wait,
            Permissions::Allow => Self::Allow,
            Permissions::Deny => Self::Deny,
        }
    }
}

pub fn attendant(settings: GivenSettings, screen: &Screen) -> Attendant {
    let Some(person) = Person::at_terminal(screen).map(Arc::new) else {
        return Attendant { settings, ..Attendant::default() };
    };
    Attendant {
        settings,
        asker: Asker::Usual(person.clone()),
        checkpoints: Some(person.clone()),
        approver: Some(person.clone()),
        offer: Some(person),
    }
}

/// Shows the run's progress until it ends. Ctrl-C interrupts it.
pub async fn attend(
    service: &Service,
    (run, events): Started,
    screen: Screen,
) -> anyhow::Result<Outcome> {
    let terminated = termination()?;
    let requests = match run.permissions {
        _ if Person::is_there() => Requests::Asked,
        Some(_) => Requests::Listed,
        None => Requests::Denied,
    };
    let shown = screen.follow(&run.id, &run.name, run.mock, requests, events);
    let mut outcome = std::pin::pin!(run.outcome());
    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = terminated => {
            service.interrupt();
            outcome.await
        }
    };
    shown.await?;
    Ok(outcome?)
}
