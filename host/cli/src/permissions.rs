//! Answers agents' permission requests in a foreground run.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use agentprism_core::agent::{Permission, PermissionRequest, PermissionResolver};
use agentprism_core::text::truncate;
use agentprism_service::ServiceError;
use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::sync::Mutex;

use crate::progress::Screen;
use crate::terminal::{inert, one_line, styled};

const MOST_INPUT_BYTES: usize = 4000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Permissions {
    Ask,
    Allow,
    Deny,
}

impl Permissions {
    pub fn resolver(
        chosen: Option<Self>,
        screen: &Screen,
    ) -> Result<Arc<dyn PermissionResolver>, ServiceError> {
        let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        match (chosen, can_ask) {
            (Some(Self::Allow), _) => Ok(Arc::new(Permission::Allow)),
            (Some(Self::Deny), _) | (None, false) => Ok(Arc::new(Permission::Deny)),
            (Some(Self::Ask), false) => Err(ServiceError::Input(
                "--permissions ask needs a terminal on stdin and stderr".to_owned(),
            )),
            (Some(Self::Ask) | None, true) => {
                let answers = Mutex::new(BufReader::new(tokio::io::stdin()).lines());
                Ok(Arc::new(Person { screen: screen.clone(), answers }))
            }
        }
    }
}

struct Person {
    screen: Screen,
    /// Held for the length of a question, so that they come one at a time.
    answers: Mutex<Lines<BufReader<Stdin>>>,
}

#[async_trait]
impl PermissionResolver for Person {
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        let mut answers = self.answers.lock().await;
        let _floor = self.screen.take_floor().await;
        let input = request.input.as_ref().map(|input| format!("{input:#}\n")).unwrap_or_default();
        let _ = write!(
            std::io::stderr(),
            "{} asks for permission: {}\n{}Allow? [y/N] ",
            styled(one_line(&request.label)).bold(),
            one_line(&request.title),
            inert(&truncate(&input, MOST_INPUT_BYTES)),
        );
        match answers.next_line().await {
            Ok(Some(answer)) if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) => {
                Permission::Allow
            }
            _ => Permission::Deny,
        }
    }
}
