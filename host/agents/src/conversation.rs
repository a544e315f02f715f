//! One open session, through its plugin: send it a prompt, and check and repair the answer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use agentprism_core::agent::{Prompt, Setup};
use agentprism_core::secrets::REDACTED;
use agentprism_core::text::{self, truncate};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::{
    Answer, Driver, Failure, FailureKind, Opened, Opening, Sharing, Turn,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::backend::{Backend, Placement};
use crate::backoff::Backoff;
use crate::failure::Stop;
use crate::handlers::SessionContext;
use crate::output_tool::{self, OutputTool};
use crate::pool::{Lane, Lease};
use crate::schema::{Schema, Verdict};
use crate::session::{Catalog, Session};
use crate::settings;
use crate::transport::{self, Agent, Inbox, Ledger, Rules};

const MOST_REPAIRS: usize = 2;
const MOST_QUOTED_BYTES: usize = 2000;
const CONTINUE: &str = include_str!("../prompts/continue.md");
const REMIND: &str = include_str!("../prompts/remind.md");
const REPAIR: &str = include_str!("../prompts/repair.md");
const HTTP_MCP: &str = "/mcpCapabilities/http";

/// Dropping it winds its session down.
pub struct Conversation {
    pub opened: Opened,
    pub agent: Weak<Agent>,
    pub inbox: Arc<Inbox>,
    pub catalog: Catalog,
    pub schema: Option<Arc<Schema>>,
    /// Its process can serve no other call with a schema until the session has closed.
    pub is_reserved: bool,
    backend: Arc<Backend>,
    ledger: Arc<Ledger>,
    driver: Driver,
    tool: Option<OutputTool>,
    takes_images: bool,
    stall: Option<Duration>,
}

impl Conversation {
    pub async fn open(
        backend: &Arc<Backend>,
        setup: &Setup,
        opening: Opening,
        ledger: &Arc<Ledger>,
        is_alone: bool,
    ) -> Result<Self, Stop> {
        let (plugin, shared) = (backend.plugin().await?, &backend.shared);
        if !setup.cwd.is_dir() {
            let problem = format!("agent(): its cwd {} is not a folder", setup.cwd.display());
            return Err(WorkflowError::invalid(problem).into());
        }
        let schema = match &setup.schema {
            Some(given) => Some(Arc::new(shared.checker.accept(given).await?)),
            None => None,
        };
        let wants_tool = plugin.descriptor().wants_output_tool
            && backend.config.structured_output_tool != Some(false)
            && schema.is_some();
        let takes_forms = ledger.resolver().takes_forms();
        let (lease, placement) = place(backend, setup, wants_tool, is_alone, takes_forms).await?;
        settings::check_offers(&lease.agent, setup, &opening)?;
        let tool = match schema.clone().filter(|_| wants_tool && lease.agent.offers(HTTP_MCP)) {
            Some(schema) => Some(OutputTool::serve(backend, schema, &setup.mcp_servers).await?),
            None => None,
        };

        let Setup { label, cwd, run, .. } = setup;
        let output_names = tool.iter().flat_map(|tool| tool.served.names_of(output_tool::NAME));
        let rules = Rules {
            session: SessionContext {
                backend: backend.name.clone(),
                label: label.clone(),
                cwd: cwd.clone(),
                run: run.clone(),
            },
            tools: setup.tools.clone(),
            own_tool: output_names.chain(setup.own_tools.clone()).collect(),
        };
        let (secrets, most_bytes) =
            (backend.credentials.secrets.clone(), shared.config.limits.result_bytes.get());
        let inbox = Arc::new(Inbox::new(ledger.clone(), rules, secrets, most_bytes));
        if matches!(opening, Opening::Loaded(_)) {
            inbox.expect_replay();
        }
        let settings =
            settings::settings(backend, setup, opening, schema.as_deref(), tool.as_ref());
        let gate = settings::gate(plugin.descriptor(), setup, &settings);
        let (agent, catalog) = (Arc::downgrade(&lease.agent), Catalog::default());
        let takes_images = lease.agent.offers("/promptCapabilities/image");
        let session = Session::new(lease, gate, inbox.clone(), catalog.clone());
        let mut driver = plugin.instantiate(Box::new(session)).await?;
        Ok(Self {
            opened: driver.open(&settings).await?.map_err(Stop::Failed)?,
            agent,
            inbox,
            catalog,
            schema,
            is_reserved: placement == Placement::Pooled(Lane::Reserved),
            backend: backend.clone(),
            ledger: ledger.clone(),
            driver,
            tool,
            takes_images,
            stall: setup.stall_ms.map(|millis| Duration::from_millis(millis.get())),
        })
    }

    /// Returns when the session has closed.
    pub async fn close(self) {
        let released = self.inbox.released.clone();
        drop(self);
        released.cancelled().await;
    }

    /// Gets the answer to `task`, which an earlier turn has begun if `is_begun`. Once `interrupt`
    /// is cancelled, it sends nothing more.
    pub async fn answer(
        &mut self,
        task: &Prompt,
        is_begun: bool,
        backoff: &mut Backoff,
        interrupt: &CancellationToken,
    ) -> Result<Value, Stop> {
        self.tool.as_ref().inspect(|tool| tool.reset());
        let mut follow_up = is_begun.then(|| self.continuation(task));
        let mut repairs = 0;
        loop {
            if interrupt.is_cancelled() {
                return Err(WorkflowError::fatal(
                    ErrorCode::WorkflowAborted,
                    "the turn was cancelled",
                )
                .into());
            }
            let answer = match self.turn(follow_up.as_ref().unwrap_or(task)).await {
                Err(Stop::Failed(failure)) if matches!(failure.kind, FailureKind::Passing) => {
                    let waited =
                        interrupt.run_until_cancelled(backoff.wait(&failure, &self.ledger));
                    if waited.await == Some(false) {
                        return Err(Stop::Failed(failure));
                    }
                    // A repair prompt holds all that it needs, and is simply sent again.
                    if repairs == 0 {
                        follow_up = Some(self.continuation(task));
                    }
                    continue;
                }
                answer => answer?,
            };
            self.backend.credentials.note_accepted();
            let Some(schema) = &self.schema else {
                if answer.text.trim().is_empty() {
                    let message = "the agent ended its turn with no text";
                    return Err(
                        WorkflowError::recoverable(ErrorCode::AgentEmptyOutput, message).into()
                    );
                }
                return Ok(answer.text.into());
            };
            match self.backend.shared.checker.check(schema, &answer).await? {
                Verdict::Valid(value) => return Ok(value),
                Verdict::Invalid(problem) if repairs == MOST_REPAIRS => {
                    let last = answer.value.as_ref().unwrap_or(&answer.text);
                    return Err(noncompliance(repairs + 1, &problem, last).into());
                }
                Verdict::Invalid(problem) => {
                    let text = REPAIR.trim_end().replace("{problem}", &problem);
                    follow_up = Some(Prompt { text, images: Vec::new(), meta: task.meta.clone() });
                }
            }
            repairs += 1;
        }
    }

    /// A session can be on record and never have been sent its task. Told only to continue, its
    /// agent would answer something, and that would pass for the result.
    fn continuation(&self, task: &Prompt) -> Prompt {
        if self.ledger.session().is_some_and(|session| session.has_task) {
            return Prompt { meta: task.meta.clone(), ..CONTINUE.trim_end().into() };
        }
        let quoted = format!("> {}", task.text.replace('\n', "\n> "));
        let text = format!("{CONTINUE}\n{}", REMIND.trim_end().replace("{task}", &quoted));
        Prompt { text, ..task.clone() }
    }

    async fn turn(&mut self, prompt: &Prompt) -> Result<Answer, Stop> {
        let content = settings::content(prompt, &self.backend.name, self.takes_images)?.to_string();
        let turn = Turn { content, meta: json!(prompt.meta).to_string() };
        let Self { driver, inbox, tool, stall, .. } = self;
        let result = tokio::select! {
            result = driver.prompt(&turn) => result?,
            Some(limit) = async { inbox.stalled((*stall)?).await; *stall } => {
                let message = format!("the agent was silent for {limit:?} (stallMs)");
                return Err(Stop::OutOfTime(message, String::new()));
            }
            Some(missed) = async { Some(tool.as_ref()?.exhausted().await) } => {
                return Err(Stop::Abandoned(noncompliance(missed.count, &missed.problem, &missed.input)));
            }
        };
        let result = match (result, tool.as_ref().map(OutputTool::take).unwrap_or_default()) {
            (Ok(answer), (value, _)) => Ok(Answer { value: value.or(answer.value), ..answer }),
            // The work is done, and only the agent's closing words have failed.
            (Err(failure), (value, true))
                if !matches!(failure.kind, FailureKind::Cancelled | FailureKind::Refusal) =>
            {
                Ok(Answer { text: String::new(), value })
            }
            (failed, _) => failed,
        };
        self.judge(result)
    }

    fn judge(&self, result: Result<Answer, Failure>) -> Result<Answer, Stop> {
        // Some agents give up after a denial, and report that as a cancel or say no more.
        let gave_up = |(_, has_spoken): &(String, bool)| match &result {
            Ok(answer) => answer.value.is_none() && !has_spoken,
            Err(failure) => matches!(failure.kind, FailureKind::Cancelled),
        };
        if let Some((tool, _)) = self.inbox.denied().filter(gave_up) {
            let message = format!("the agent stopped when it was denied permission for: {tool}");
            return Err(WorkflowError::recoverable(ErrorCode::PermissionDenied, message).into());
        }
        let answer = result.map_err(Stop::Failed)?;
        let most = self.backend.shared.config.limits.result_bytes.get();
        if answer.text.len().max(answer.value.as_ref().map_or(0, String::len)) > most {
            return Err(Inbox::too_large(most).into());
        }
        let holds_mark = |text: &String| text.contains(REDACTED);
        if self.backend.credentials.secrets.were_seen()
            && answer.value.iter().chain([&answer.text]).any(holds_mark)
        {
            self.ledger.warn(&format!("an answer held a credential, which is now {REDACTED}"));
        }
        Ok(answer)
    }

    /// A valid answer that the tool has taken, in a turn that never ended.
    pub async fn salvage(&mut self) -> Option<Value> {
        let answer = Answer { text: String::new(), value: self.tool.as_ref()?.take().0 };
        match self.backend.shared.checker.check(self.schema.as_ref()?, &answer).await.ok()? {
            Verdict::Valid(value) => Some(value),
            Verdict::Invalid(_) => None,
        }
    }
}

/// Finds a process on which the session's MCP servers will reach no other.
async fn place(
    backend: &Arc<Backend>,
    setup: &Setup,
    wants_tool: bool,
    is_alone: bool,
    takes_forms: bool,
) -> Result<(Lease, Placement), WorkflowError> {
    let leaks = matches!(backend.plugin().await?.descriptor().sharing, Sharing::ExclusiveTools);
    let mut placement = Placement::Pooled(Lane::Shared);
    if is_alone || (leaks && !setup.mcp_servers.is_empty()) {
        placement = Placement::Alone;
    } else if leaks && wants_tool {
        // Only a handshake tells whether the agent can reach the tool at all.
        if backend.initialized().is_none() {
            backend.lease(placement, takes_forms).await?;
        }
        if backend.initialized().is_some_and(|agent| transport::offers(&agent, HTTP_MCP)) {
            placement = Placement::Pooled(Lane::Reserved);
        }
    }
    Ok((backend.lease(placement, takes_forms).await?, placement))
}

fn noncompliance(attempts: usize, problem: &str, answer: &str) -> WorkflowError {
    let (attempts, last) =
        (text::counted(attempts, "attempt"), truncate(answer, MOST_QUOTED_BYTES));
    let message = format!(
        "the answer did not match the schema after {attempts}:\n{problem}\nThe last answer was: {last}"
    );
    WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message).with_output(answer)
}
