//! Asks the person at the terminal: about agents' permission requests, and scripts' checkpoints.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use agentprism_core::agent::{Permission, PermissionRequest, PermissionResolver};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler, CheckpointKind};
use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use crate::progress::Screen;
use crate::terminal::{self, inert, one_line, styled};

const KEYBOARD_POLL: Duration = Duration::from_millis(25);

pub struct Person {
    screen: Screen,
}

impl Person {
    pub fn at_terminal(screen: &Screen) -> Option<Self> {
        let is_there = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        is_there.then(|| Self { screen: screen.clone() })
    }

    /// Asks until `understand` takes the answer. Returns nothing at the end of input.
    async fn converse<T>(
        &self,
        question: &str,
        prompt: &str,
        understand: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let _floor = self.screen.take_floor().await;
        // What was typed before the question is no answer to it.
        while matches!(typed_line(), Typed::Line(_)) {}
        terminal::line(question);
        loop {
            let _ = write!(std::io::stderr(), "{prompt} ");
            let unanswered = EndOfLine;
            let line = loop {
                match typed_line() {
                    Typed::Line(line) => break line,
                    Typed::Nothing => tokio::time::sleep(KEYBOARD_POLL).await,
                    Typed::End => return None,
                }
            };
            std::mem::forget(unanswered);
            if let Some(answer) = understand(line.trim()) {
                return Some(answer);
            }
        }
    }
}

/// Ends the prompt's line if the question is withdrawn.
struct EndOfLine;

impl Drop for EndOfLine {
    fn drop(&mut self) {
        terminal::line("");
    }
}

enum Typed {
    Line(String),
    Nothing,
    End,
}

/// Never blocks, so a question that is withdrawn leaves no read behind to take the next answer.
/// A terminal gives one whole line to each read.
fn typed_line() -> Typed {
    let stdin = std::io::stdin();
    if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) != Ok(1) {
        return Typed::Nothing;
    }
    let mut buffer = [0; 4096];
    match rustix::io::read(&stdin, &mut buffer) {
        Ok(count @ 1..) => Typed::Line(String::from_utf8_lossy(&buffer[..count]).into_owned()),
        _ => Typed::End,
    }
}

fn yes_or_no(answer: &str) -> Option<bool> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

#[async_trait]
impl PermissionResolver for Person {
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        let input = request.input.as_ref().map(|input| format!("\n{input:#}")).unwrap_or_default();
        let (label, title) = (styled(one_line(&request.label)).bold(), one_line(&request.title));
        let question = format!("{label} asks for permission: {title}{}", inert(&input));
        let answer = self
            .converse(&question, "Allow? [y/N]", |answer| Some(yes_or_no(answer) == Some(true)));
        if answer.await == Some(true) { Permission::Allow } else { Permission::Deny }
    }
}

#[async_trait]
impl CheckpointHandler for Person {
    async fn ask(&self, checkpoint: &Checkpoint) -> Option<Value> {
        let question = format!("{} {}", styled("checkpoint:").bold(), inert(&checkpoint.prompt));
        let choices = &checkpoint.choices;
        match checkpoint.kind {
            CheckpointKind::Confirm => {
                self.converse(&question, "[y/n]", yes_or_no).await.map(Value::from)
            }
            CheckpointKind::Input => self.converse(&question, ">", |text| Some(text.into())).await,
            CheckpointKind::Select => {
                let list = (1..)
                    .zip(choices)
                    .map(|(number, choice)| format!("\n  {number}. {}", one_line(choice)));
                let choose = |answer: &str| {
                    let numbered =
                        answer.parse::<usize>().ok().and_then(|n| choices.get(n.checked_sub(1)?));
                    numbered
                        .or(choices.iter().find(|choice| *choice == answer))
                        .map(|choice| choice.as_str().into())
                };
                let prompt = format!("[1-{}]", choices.len());
                self.converse(&(question + &list.collect::<String>()), &prompt, choose).await
            }
        }
    }
}
