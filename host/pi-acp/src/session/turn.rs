//! One turn: the prompt is sent, pi accepts it, and pi settles.
//!
//! Only `agent_settled` ends the turn, since a retry or a compaction can follow `agent_end`. A
//! steering message that reaches pi just too late is sent again as a prompt, within the same turn.

use std::time::Duration;

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{
    Cost, PromptResponse, SessionId, SessionUpdate, StopReason, Usage, UsageUpdate,
};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Map, json};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::live::Live;
use crate::client::Reply;
use crate::failure::{Failure, Kind, busy};
use crate::pi::wire::{
    Accepted, Assistant, Command, HttpResponse, Prompt, Queue, Response, Stats, Stop, Tokens,
};
use crate::transcript::TurnStatus;

const CANCEL_WAIT: Duration = Duration::from_secs(10);
const MOST_STEERS: usize = 256;

type Outcome = Result<StopReason, Failure>;

#[derive(Default)]
pub struct Turn {
    /// None if steering started the turn.
    reply: Option<Reply>,
    /// The id of the prompt, until pi accepts it.
    unaccepted: Option<String>,
    steers: Vec<Prompt>,
    /// How the turn ends if the latest reply is its last.
    outcome: Option<Outcome>,
    pub tokens_before: Tokens,
    /// Counted from the replies, for when pi is not there to give its totals.
    tokens_seen: Tokens,
    /// A reply failed after it had begun, so the provider may not have given all of its tokens.
    pub has_broken_off: bool,
    pub http: Option<HttpResponse>,
    pub compacted_to: Option<u64>,
    pub cancel_deadline: Option<Instant>,
    /// The client was told that the turn is running, and is owed `_session/loaded_turn/ended`.
    pub is_watched: bool,
}

#[derive(Serialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum Steered {
    Injected,
    StartedNewTurn,
    PromptRequired { reason: &'static str },
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Ended<'a> {
    Stopped { session_id: &'a SessionId, stop_reason: StopReason },
    Failed { session_id: &'a SessionId, error: &'a acp::Error },
}

impl Turn {
    pub fn is_cancelled(&self) -> bool {
        self.cancel_deadline.is_some()
    }

    pub fn record(&mut self, reply: Assistant) {
        self.tokens_seen = self.tokens_seen.combine(reply.usage, u64::saturating_add);
        let http = self.http.take();
        self.outcome = Some(match reply.stop_reason {
            Stop::Done | Stop::ToolUse => Ok(StopReason::EndTurn),
            Stop::Length => Ok(StopReason::MaxTokens),
            Stop::Aborted => Ok(StopReason::Cancelled),
            Stop::Error | Stop::Other => {
                let unexplained = || "the model's reply did not finish".to_owned();
                Err(Failure::classify(reply.error_message.unwrap_or_else(unexplained), http))
            }
        });
    }
}

impl Live {
    pub async fn prompt(&mut self, prompt: Prompt, reply: Reply) {
        match self.begin(&prompt).await {
            Ok(turn) => turn.reply = Some(reply),
            Err(error) => reply.fail(error),
        }
    }

    async fn begin(&mut self, prompt: &Prompt) -> acp::Result<&mut Turn> {
        if self.turn.is_some() {
            return Err(busy("a turn is running in this session; wait for it to end"));
        }
        let Stats { tokens: tokens_before, .. } = self.pi.call(Command::GetSessionStats).await?;
        let unaccepted = Some(self.pi.send(Command::Prompt(prompt))?);
        Ok(self.turn.insert(Turn { unaccepted, tokens_before, ..Turn::default() }))
    }

    pub async fn steer(&mut self, prompt: Prompt, may_start_turn: bool) -> acp::Result<Steered> {
        match self.turn.as_mut().filter(|turn| !turn.is_cancelled()) {
            Some(turn) if turn.steers.len() >= MOST_STEERS => {
                Err(busy("this turn has taken as many steering messages as it can"))
            }
            // Unlike a `prompt` that steers, `steer` is taken during a compaction too.
            Some(turn) => {
                self.pi.call::<IgnoredAny>(Command::Steer(&prompt)).await?;
                turn.steers.push(prompt);
                Ok(Steered::Injected)
            }
            None if may_start_turn => self.begin(&prompt).await.map(|_| Steered::StartedNewTurn),
            None => Ok(Steered::PromptRequired { reason: "noRunningTurn" }),
        }
    }

    pub fn cancel(&mut self) {
        if let Some(turn) = &mut self.turn {
            turn.cancel_deadline.get_or_insert_with(|| Instant::now() + CANCEL_WAIT);
            self.questions = JoinSet::new();
            // If these cannot be sent, pi's exit or the deadline ends the turn.
            _ = self.pi.send(Command::ClearQueue);
            _ = self.pi.send(Command::Abort);
        }
    }

    pub async fn abandon(&mut self) {
        let why = "pi ignored a cancel and was ended; resume the session to go on";
        self.pi.end(why).await;
        self.client.warn(why).await;
        self.finish(Ok(StopReason::Cancelled)).await;
    }

    pub async fn on_response(&mut self, response: Response) {
        let Some(turn) = &mut self.turn else { return };
        if turn.unaccepted.take_if(|id| response.id.as_ref() == Some(id)).is_none() {
            return;
        }
        (turn.outcome, turn.http) = (None, None);
        match response.read() {
            Err(fault) => self.finish(Err(fault.into())).await,
            // pi starts no run for this prompt, so no `agent_settled` will come.
            Ok(Accepted { disposition }) if disposition == "handled" => {
                self.client
                    .warn("An extension took the prompt, and the model did not see it")
                    .await;
                self.finish(Ok(StopReason::EndTurn)).await;
            }
            // An abort sent before pi accepted the prompt may have done nothing, so send it again.
            Ok(_) if turn.is_cancelled() => self.cancel(),
            Ok(_) => {}
        }
    }

    pub async fn on_settled(&mut self, aborted: bool) {
        let Some(turn) = self.turn.as_mut().filter(|turn| turn.unaccepted.is_none()) else {
            return;
        };
        if !aborted
            && !turn.is_cancelled()
            && !turn.steers.is_empty()
            && let Ok(Queue { steering }) = self.pi.call(Command::ClearQueue).await
            && !steering.is_empty()
        {
            let late = turn.steers.split_off(turn.steers.len().saturating_sub(steering.len()));
            turn.steers.clear();
            let images = late.into_iter().flat_map(|steer| steer.images).collect();
            let prompt = Prompt { message: steering.join("\n\n"), images };
            match self.pi.send(Command::Prompt(&prompt)) {
                Ok(id) => turn.unaccepted = Some(id),
                Err(fault) => self.finish(Err(fault.into())).await,
            }
            return;
        }
        let outcome = match turn.outcome.take() {
            _ if aborted => Ok(StopReason::Cancelled),
            Some(outcome) => outcome,
            None => Err(Failure::new(Kind::Other, "pi ended the turn without a reply")),
        };
        self.finish(outcome).await;
    }

    pub async fn finish(&mut self, outcome: Outcome) {
        let Some(turn) = self.turn.take() else { return };
        self.questions = JoinSet::new();
        // Otherwise a steering message that is still queued would join the next turn.
        _ = self.pi.send(Command::ClearQueue);
        let mut usage = self.account(&turn).await;
        if turn.has_broken_off {
            usage = usage.meta(Map::from_iter([("partial".to_owned(), json!(true))]));
        }
        let result = match if turn.is_cancelled() { Ok(StopReason::Cancelled) } else { outcome } {
            Ok(stop_reason) => Ok(PromptResponse::new(stop_reason).usage(usage)),
            Err(mut failure) => {
                failure.usage = Some(usage);
                Err(acp::Error::from(failure))
            }
        };

        let is_complete = result.as_ref().is_ok_and(|it| it.stop_reason == StopReason::EndTurn);
        self.last_turn = if is_complete { TurnStatus::Completed } else { TurnStatus::Interrupted };
        if turn.is_watched {
            let session_id = &self.client.session;
            let ended = match &result {
                Ok(response) => Ended::Stopped { session_id, stop_reason: response.stop_reason },
                Err(error) => Ended::Failed { session_id, error },
            };
            self.client.notify("_session/loaded_turn/ended", ended);
        }
        match (turn.reply, result) {
            (Some(reply), result) => reply.send(result),
            (None, Err(error)) => self.client.warn(&error.message).await,
            (None, Ok(_)) => {}
        }
    }

    /// Tells the client the context's size and the session's cost. If `before` has the session's
    /// tokens at the start of a turn, this also reports and returns that turn's usage, including
    /// its compactions.
    pub async fn report_totals(
        &mut self,
        compacted_to: Option<u64>,
        before: Option<Tokens>,
    ) -> Option<Usage> {
        let stats: Stats = self.pi.call(Command::GetSessionStats).await.ok()?;
        let context = stats.context_usage.unwrap_or_default();
        let used = context.tokens.or(compacted_to).unwrap_or_default();
        let cost = stats.cost.map(|amount| Cost::new(amount, "USD"));
        let of_turn = before.map(|before| usage(stats.tokens.combine(before, u64::saturating_sub)));
        let meta =
            of_turn.as_ref().map(|usage| Map::from_iter([("turnUsage".to_owned(), json!(usage))]));
        let update = UsageUpdate::new(used, context.context_window).cost(cost).meta(meta);
        self.client.update(SessionUpdate::UsageUpdate(update)).await;
        of_turn
    }

    async fn account(&mut self, turn: &Turn) -> Usage {
        let reported = self.report_totals(turn.compacted_to, Some(turn.tokens_before)).await;
        reported.unwrap_or_else(|| usage(turn.tokens_seen))
    }
}

fn usage(Tokens { input, output, cache_read, cache_write }: Tokens) -> Usage {
    let total = [input, output, cache_read, cache_write].into_iter().fold(0, u64::saturating_add);
    Usage::new(total, input, output).cached_read_tokens(cache_read).cached_write_tokens(cache_write)
}
