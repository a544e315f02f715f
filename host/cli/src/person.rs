//! Asks the person at the terminal: about agents' requests and questions, and scripts' checkpoints
//! and approvals.

use std::io::IsTerminal;
use std::time::Duration;

use agentprism_core::agent::{
    AnswerChannel, Elicitation, Permission, PermissionRequest, PermissionResolver,
};
use agentprism_core::approval::{Approver, Terms};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler, CheckpointKind};
use agentprism_service::ResumeOffer;
use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Map, Value};

use crate::form::{self, yes_or_no};
use crate::progress::Screen;
use crate::streams::STDERR;
use crate::terminal::{self, inert, one_line, styled};

const KEYBOARD_POLL: Duration = Duration::from_millis(25);
/// How long after a terminal closes its SIGHUP may take to arrive.
const HANGUP_WAIT: Duration = Duration::from_secs(2);

pub struct Person {
    screen: Screen,
}

impl Person {
    pub fn is_there() -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    pub fn at_terminal(screen: &Screen) -> Option<Self> {
        Self::is_there().then(|| Self { screen: screen.clone() })
    }

    async fn converse<T>(
        &self,
        question: &str,
        prompt: &str,
        understand: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let _floor = self.screen.take_floor().await;
        ask(question, prompt, understand).await
    }
}

/// Anything but a yes is a no.
pub async fn agrees(question: &str) -> bool {
    ask(question, "[y/N]", |answer| Some(yes_or_no(answer) == Some(true))).await == Some(true)
}

/// Asks until `understand` takes the answer. Returns nothing at the end of input.
async fn ask<T>(question: &str, prompt: &str, understand: impl Fn(&str) -> Option<T>) -> Option<T> {
    // Discard anything typed before the question was shown.
    while matches!(typed_line(), Typed::Line(_)) {}
    terminal::line(question);
    loop {
        let _ = STDERR.write(format!("{prompt} ").as_bytes());
        let unanswered = EndOfLine;
        let line = loop {
            match typed_line() {
                Typed::Line(line) => break line,
                Typed::Nothing => tokio::time::sleep(KEYBOARD_POLL).await,
                Typed::End => return None,
                Typed::Closed => {
                    // Wait for SIGHUP to withdraw the question. Returning before that would count
                    // as a refusal.
                    tokio::time::sleep(HANGUP_WAIT).await;
                    return None;
                }
            }
        };
        std::mem::forget(unanswered);
        if let Some(answer) = understand(line.trim()) {
            return Some(answer);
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
    /// The terminal itself has gone.
    Closed,
}

/// Reads a line if one is ready. It never blocks, so a withdrawn question leaves no pending read to
/// swallow the next answer. A terminal returns one whole line for each read.
fn typed_line() -> Typed {
    let stdin = std::io::stdin();
    let mut polled = [PollFd::new(&stdin, PollFlags::IN)];
    if poll(&mut polled, Some(&Timespec::default())) != Ok(1) {
        return Typed::Nothing;
    }
    if polled[0].revents().contains(PollFlags::HUP) {
        return Typed::Closed;
    }
    // macOS cannot poll `/dev/tty`, which stdin is after `< /dev/tty`.
    if polled[0].revents().contains(PollFlags::NVAL) && rustix::io::ioctl_fionread(&stdin) == Ok(0)
    {
        return Typed::Nothing;
    }
    let mut buffer = [0; 4096];
    match rustix::io::read(&stdin, &mut buffer) {
        Ok(count @ 1..) => Typed::Line(String::from_utf8_lossy(&buffer[..count]).into_owned()),
        _ => Typed::End,
    }
}

#[async_trait]
impl PermissionResolver for Person {
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        let input = request.input().map(|input| format!("\n{input:#}")).unwrap_or_default();
        let (label, title) = (styled(one_line(&request.label)).bold(), one_line(&request.title));
        let question = format!("{label} asks for permission: {title}{}", inert(&input));
        let answer = self
            .converse(&question, "Allow? [y/N]", |answer| Some(yes_or_no(answer) == Some(true)));
        if answer.await == Some(true) { Permission::Allow } else { Permission::Deny }
    }

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Terminal
    }

    fn takes_forms(&self) -> bool {
        true
    }

    async fn elicit(&self, request: &Elicitation) -> Option<Map<String, Value>> {
        let _floor = self.screen.take_floor().await;
        let (label, message) = (styled(one_line(&request.label)).bold(), inert(&request.message));
        let question = format!("{label} asks: {message}");
        ask(&question, "Answer it? [y/n]", yes_or_no).await.filter(|yes| *yes)?;
        let mut values = Map::new();
        for field in form::fields(&request.schema) {
            let question = inert(&field.question()).into_owned();
            let value = ask(&question, field.prompt(), |typed| field.understand(typed));
            values.extend(value.await?.map(|value| (field.name.to_owned(), value)));
        }
        Some(values)
    }
}

#[async_trait]
impl Approver for Person {
    async fn approves(&self, terms: &Terms) -> bool {
        let _floor = self.screen.take_floor().await;
        let terms = Terms::describe(std::slice::from_ref(terms));
        agrees(&format!("The script asks for {}\nApprove it?", inert(&terms))).await
    }

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Terminal
    }
}

#[async_trait]
impl ResumeOffer for Person {
    async fn accepts(&self, question: &str) -> bool {
        self.converse(question, "[y/n]", yes_or_no).await == Some(true)
    }
}

#[async_trait]
impl CheckpointHandler for Person {
    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Terminal
    }

    async fn ask(&self, checkpoint: &Checkpoint) -> Option<Value> {
        let question = format!("{} {}", styled("checkpoint:").bold(), inert(&checkpoint.prompt));
        let choices = &checkpoint.choices;
        match checkpoint.kind {
            CheckpointKind::Confirm => {
                self.converse(&question, "[y/n]", yes_or_no).await.map(Value::from)
            }
            CheckpointKind::Input => self.converse(&question, ">", |text| Some(text.into())).await,
            CheckpointKind::Select => {
                // Numbering choices that are numbers would make an answer ambiguous.
                let is_numbered = choices.iter().all(|choice| choice.parse::<usize>().is_err());
                let list = (1..).zip(choices).map(|(number, choice)| match is_numbered {
                    true => format!("\n  {number}. {}", one_line(choice)),
                    false => format!("\n  - {}", one_line(choice)),
                });
                let choose = |answer: &str| {
                    let number = answer.parse::<usize>().ok().filter(|_| is_numbered);
                    let numbered = number.and_then(|n| choices.get(n.checked_sub(1)?));
                    let named = choices.iter().find(|choice| *choice == answer);
                    numbered.or(named).map(|choice| choice.as_str().into())
                };
                let prompt =
                    if is_numbered { format!("[1-{}]", choices.len()) } else { ">".into() };
                self.converse(&(question + &list.collect::<String>()), &prompt, choose).await
            }
        }
    }
}
