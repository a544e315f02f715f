//! One open session, through its plugin: send it a prompt, and check and repair the answer.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{self, CallError, CallObserver, Prompt, Setup};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::secrets::REDACTED;
use agentprism_core::task::blocking;
use agentprism_core::text::{self, truncate};
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use agentprism_process::confine::Overseer;
use agentprism_sandbox::Trap;
use agentprism_sandbox::backend::{
    Answer, Cut, Driver, Failure, FailureKind, Limits, Opened, Opening, Sharing, Turn,
};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::backend::{Backend, Placement, check_pinned};
use crate::backoff::Backoff;
use crate::connection::{Attachment, GatedConnection};
use crate::failure::Stop;
use crate::handlers::SessionContext;
use crate::output_tool::{self, OutputTool};
use crate::pool::{Lane, Lease};
use crate::prompting::Prompting;
use crate::schema::{Schema, Verdict};
use crate::settings;
use crate::transport::{self, Agent, Inbox, Ledger, Rules};

const MOST_REPAIRS: usize = 2;
const MOST_QUOTED_BYTES: usize = 2000;
/// A plugin holds about this many copies of a prompt while it sends it.
const PROMPT_COPIES: usize = 8;
const CONTINUE: &str = include_str!("../prompts/continue.md");
const REMIND: &str = include_str!("../prompts/remind.md");
const REPAIR: &str = include_str!("../prompts/repair.md");
const HTTP_MCP: &str = "/mcpCapabilities/http";
/// An extension by which an agent says that the output tool stays private to its session, even
/// though its other MCP servers leak between sessions.
const PRIVATE_OUTPUT_TOOL: &str = "privateOutputTool";

/// A session that has passed the policy, with all that it was granted.
pub struct Cleared {
    pub backend: Arc<Backend>,
    pub setup: Setup,
    /// The call's limits, in the form that the plugin is given.
    pub limits: Option<Limits>,
    pub run: Option<RunId>,
    pub ledger: Arc<Ledger>,
    /// The names by which agents refer to the tools that the host serves. Those need no permission.
    pub own_tools: Vec<String>,
    /// The values of the call's config options that the policy would refuse as a mode.
    pub denied_modes: Vec<String>,
    /// The overseer to which the guards of the script's MCP servers report.
    pub overseer: Option<Overseer>,
    /// The approved hash of each project file that those servers' commands name.
    pub pinned: Vec<(PathBuf, String)>,
}

impl Cleared {
    /// Clears a session that the host itself starts, which has no tools or options to check.
    pub fn plain(
        backend: Arc<Backend>,
        setup: Setup,
        opening: &agent::Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Self {
        let ledger = Ledger::new(backend.name.clone(), setup.label.clone(), opening, observer);
        let (limits, run, own_tools, denied_modes, overseer, pinned) = Default::default();
        Self {
            backend,
            setup,
            limits,
            run,
            ledger: ledger.into(),
            own_tools,
            denied_modes,
            overseer,
            pinned,
        }
    }

    /// Fails if a file of the script's MCP servers has changed. An agent starts those servers each
    /// time that the session opens, which may be long after it was cleared.
    async fn check_servers(&self) -> Result<(), WorkflowError> {
        if self.pinned.is_empty() {
            return Ok(());
        }
        let pinned = self.pinned.clone();
        blocking(move || check_pinned(&pinned)).await.map_err(|problem| {
            let message = format!("an MCP server of the script's cannot start: {problem}");
            WorkflowError::fatal(ErrorCode::AgentExecutionError, message)
        })
    }
}

/// An open session with its plugin instance. Dropping it winds the session down.
pub struct Conversation {
    pub opened: Opened,
    pub attachment: Arc<Attachment>,
    pub inbox: Arc<Inbox>,
    pub schema: Option<Arc<Schema>>,
    /// Whether the process is reserved, so that it serves no other call with a schema until this
    /// session has closed.
    pub is_reserved: bool,
    backend: Arc<Backend>,
    ledger: Arc<Ledger>,
    /// The plugin instance. It is `None` after an abandoned prompt, since such an instance cannot
    /// be entered again. The lock is never contended, and only makes the struct `Sync`.
    driver: Mutex<Option<Driver>>,
    /// The prompt that has the driver, until it has ended or been cancelled.
    prompting: Mutex<Option<Prompting>>,
    tool: Option<OutputTool>,
    stall: Option<Duration>,
}

impl Conversation {
    /// Opens a session. `setup` is `cleared.setup` as it applies to the first turn. `opening` is
    /// given the agent, so that it can choose a way of opening that the agent supports.
    pub async fn open(
        cleared: &Cleared,
        setup: &Setup,
        opening: impl FnOnce(&Agent) -> Result<Opening, Stop>,
        is_alone: bool,
    ) -> Result<Self, Stop> {
        let Cleared { backend, ledger, run, own_tools, .. } = cleared;
        let (plugin, shared) = (backend.plugin().await?, &backend.shared);
        let schema = shared.checker.accept_any(setup.schema.as_deref()).await?;
        let wants_tool = plugin.descriptor().wants_output_tool
            && backend.config.structured_output_tool != Some(false)
            && schema.is_some();
        let takes_forms = ledger.observer().resolver().takes_forms();
        backend.download_notice(plugin.descriptor()).inspect(|it| ledger.observer().warn(it));
        let (lease, placement) = place(backend, setup, wants_tool, is_alone, takes_forms).await?;
        cleared.check_servers().await?;
        let opening = opening(&lease.agent)?;
        settings::check_offers(&lease.agent, setup, &opening)?;
        let tool = match schema.clone().filter(|_| wants_tool && lease.agent.offers(HTTP_MCP)) {
            Some(schema) => Some(OutputTool::serve(backend, schema, &setup.mcp_servers).await?),
            None => None,
        };

        let output_names = tool.iter().flat_map(|tool| tool.served.names_of(output_tool::NAME));
        let rules = Rules {
            session: SessionContext {
                backend: backend.name.clone(),
                label: setup.label.clone(),
                cwd: setup.cwd.clone(),
                run: run.clone(),
            },
            limits: setup.limits.clone(),
            standing_answers: setup.standing_answers.clone(),
            servers: setup.mcp_servers.iter().map(|server| server.name().to_owned()).collect(),
            own_tool: output_names.chain(own_tools.clone()).collect(),
        };
        let (secrets, most_bytes) =
            (backend.credentials.secrets.clone(), shared.config.limits.result_bytes.get());
        let inbox = Arc::new(Inbox::new(ledger.clone(), rules, secrets, most_bytes));
        if matches!(opening, Opening::Loaded(_)) {
            inbox.expect_replay();
        }
        let mut conversation = Self {
            opened: Opened::Fresh,
            attachment: Arc::new(Attachment::new(lease, inbox.clone())),
            inbox,
            schema,
            is_reserved: placement == Placement::Pooled(Lane::Reserved),
            backend: backend.clone(),
            ledger: ledger.clone(),
            driver: Mutex::default(),
            prompting: Mutex::default(),
            tool,
            stall: stall_limit(setup),
        };
        conversation.opened = conversation.start_driver(cleared, setup, opening).await?;
        Ok(conversation)
    }

    async fn start_driver(
        &mut self,
        Cleared { backend, limits, run, denied_modes, .. }: &Cleared,
        setup: &Setup,
        opening: Opening,
    ) -> Result<Opened, Stop> {
        let (plugin, schema, tool) =
            (backend.plugin().await?, self.schema.as_deref(), self.tool.as_ref());
        let settings = settings::settings(backend, setup, run.as_ref(), opening, schema, tool);
        let gate = settings::gate(
            (plugin.descriptor(), backend.narrower_modes()),
            setup,
            denied_modes,
            &settings,
        );
        let connection = Box::new(GatedConnection::new(self.attachment.clone(), gate));
        let mut driver = plugin.instantiate(connection).await.map_err(no_room)?;
        if let Some(limits) = limits
            && !driver.hold(limits).await?
            && limits.max_turns.is_some()
        {
            self.ledger.warn("`maxTurns` has no effect: the agent has no such limit");
        }
        let opened = driver.open(&settings).await?.map_err(Stop::Failed)?;
        let model = setup.model.clone().or_else(|| self.attachment.model());
        self.ledger.set_tariff(backend.tariff(plugin.facts(), model));
        *self.driver.get_mut() = Some(driver);
        Ok(opened)
    }

    pub fn agent(&self) -> &Arc<Agent> {
        &self.attachment.lease.agent
    }

    pub fn has_schema_of(&self, setup: &Setup) -> bool {
        self.schema.as_ref().map(|schema| schema.given.get())
            == setup.schema.as_ref().map(|schema| schema.get())
    }

    /// Prepares for another turn, without closing the session. A plugin learns its schema when it
    /// starts, so a new schema needs a new instance. The agent has already listed the output tool
    /// with the old schema, so the answer then comes as text.
    pub async fn prepare(&mut self, cleared: &Cleared, setup: &Setup) -> Result<(), Stop> {
        self.interrupt().await;
        self.stall = stall_limit(setup);
        if !self.has_schema_of(setup) {
            self.schema = self.backend.shared.checker.accept_any(setup.schema.as_deref()).await?;
            (*self.driver.get_mut(), self.tool) = (None, None);
        }
        if self.driver.get_mut().is_none() {
            let id = self.inbox.id.get().cloned().unwrap_or_default();
            self.start_driver(cleared, setup, Opening::Resumed(id)).await?;
        }
        Ok(())
    }

    /// Cancels a turn that is still running. Returns false if the agent ignored the cancel.
    pub async fn interrupt(&mut self) -> bool {
        let agent = self.agent().clone();
        match self.prompting.get_mut().take() {
            Some(prompting) => drop(prompting.cancel(&agent).await),
            None if self.inbox.is_in_turn() && agent.takes_sessions() => {
                agent.cancel(&self.inbox);
                agent.outwait_turn(&self.inbox).await;
            }
            None => {}
        }
        !self.inbox.is_in_turn() || !agent.is_connected()
    }

    /// Closes the session and waits until it has closed. If the agent is still at work then, and
    /// has no other session, this also waits for its process to be killed.
    pub async fn close(mut self) {
        self.interrupt().await;
        let (inbox, agent, exit) =
            (self.inbox.clone(), Arc::downgrade(self.agent()), self.agent().exit());
        drop(self);
        inbox.released.cancelled().await;
        if inbox.is_in_turn() && agent.strong_count() == 0 {
            exit.await;
        }
    }

    /// Gets the answer to `task`, repairing it if it misses the schema. If `first` is given, it is
    /// sent instead of `task`.
    pub async fn answer(
        &mut self,
        task: &Prompt,
        first: Option<Prompt>,
        backoff: &mut Backoff,
    ) -> Result<Value, Stop> {
        self.tool.as_ref().inspect(|tool| tool.reset());
        let (mut in_its_place, mut repairs) = (first, 0);
        loop {
            let answer = match self.send(in_its_place.as_ref().unwrap_or(task)).await {
                Err(Stop::Failed(failure)) if backoff.wait(&failure, &self.ledger).await => {
                    // A repair prompt is self-contained, so it is simply sent again.
                    if repairs == 0 {
                        in_its_place = Some(self.continuation(task));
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
            let (checker, observer) = (&self.backend.shared.checker, self.ledger.observer());
            let problem = match checker.check_paid(schema, &answer, &*observer).await? {
                Verdict::Valid(value) => return Ok(value),
                Verdict::Invalid(problem) => problem,
            };
            answer.value.as_ref().inspect(|value| self.ledger.note_said(value, true));
            if repairs == MOST_REPAIRS {
                let last = answer.value.as_ref().unwrap_or(&answer.text);
                return Err(noncompliance(repairs + 1, &problem, last).into());
            }
            let text = REPAIR.trim_end().replace("{problem}", &problem);
            in_its_place = Some(Prompt { text, images: Vec::new(), meta: task.meta.clone() });
            repairs += 1;
        }
    }

    /// The prompt that continues an interrupted turn. It repeats the task unless the session is
    /// known to have it. An agent that is told only to continue would answer something anyway, and
    /// that would be taken for the result.
    pub fn continuation(&self, task: &Prompt) -> Prompt {
        if self.ledger.session().is_some_and(|session| session.has_task) {
            return Prompt { meta: task.meta.clone(), ..CONTINUE.trim_end().into() };
        }
        let quoted = format!("> {}", task.text.replace('\n', "\n> "));
        let text = format!("{CONTINUE}\n{}", REMIND.trim_end().replace("{task}", &quoted));
        Prompt { text, ..task.clone() }
    }

    async fn send(&mut self, prompt: &Prompt) -> Result<Answer, Stop> {
        let takes_images = self.agent().offers("/promptCapabilities/image");
        let content = settings::content(prompt, &self.backend.name, takes_images)?.to_string();
        let turn = Turn { content, meta: json!(prompt.meta).to_string() };
        let (agent, observer, bytes) =
            (self.agent().clone(), self.ledger.observer(), turn.content.len());
        let Self { inbox, tool, stall, ledger, driver, prompting, .. } = self;
        let (caps, pricing) = (observer.caps(), ledger.pricing());
        // If the agent cannot reopen a session, a cap stops the turn only before it has cost
        // anything, because the work could not be resumed.
        let can_stop = agent.stores_sessions();
        if let Some(caps) = caps.filter(|_| can_stop || !ledger.has_begun())
            && let Some(pause) = caps.exhausted(&pricing).now_or_never()
        {
            return Err(CallError::Paused(pause).into());
        }
        let at_cap = async {
            let pause = caps.filter(|_| can_stop)?.exhausted(&pricing).await;
            inbox.good_time_to_stop().await;
            Some(pause)
        };
        let instance = driver.get_mut().take().expect("it has been opened or prepared");
        let running = prompting.get_mut().insert(Prompting::new(instance, turn, inbox.clone()));
        let ended = tokio::select! {
            biased;
            ended = running.ended() => Ok(ended),
            Some(pause) = at_cap => Err(pause),
            Some(limit) = async { inbox.stalled((*stall)?).await; *stall } => {
                let message = format!("the agent was silent for {limit:?} (stallMs)");
                return Err(WorkflowError::recoverable(ErrorCode::AgentTimeout, message).into());
            }
            Some(missed) = async { Some(tool.as_ref()?.exhausted().await) } => {
                ledger.note_said(&missed.input, true);
                return Err(noncompliance(missed.count, &missed.problem, &missed.input).into());
            }
        };
        let running = prompting.get_mut().take().expect("it has just been put there");
        let (instance, result) = match ended {
            Ok((instance, prompted)) => (instance, prompted.map_err(|cut| blame_size(cut, bytes))?),
            Err(pause) => match running.cancel(&agent).await {
                // A structured value is complete and paid for, so it is kept. Text may be cut
                // short, since some agents end a cancelled turn as if it had succeeded.
                Some((instance, Ok(Ok(answer)))) if answer.value.is_some() => {
                    (instance, Ok(answer))
                }
                Some((instance, Ok(_))) if tool.as_ref().is_some_and(OutputTool::has_answer) => {
                    (instance, Ok(Answer { text: String::new(), value: None }))
                }
                _ => return Err(CallError::Paused(pause).into()),
            },
        };
        let result = match (result, tool.as_ref().map(OutputTool::take).unwrap_or_default()) {
            (Ok(answer), (value, _)) => Ok(Answer { value: value.or(answer.value), ..answer }),
            // The output tool has a valid answer, so a failure after that is ignored.
            (Err(failure), (value, true))
                if !matches!(failure.kind, FailureKind::Cancelled | FailureKind::Refusal) =>
            {
                Ok(Answer { text: String::new(), value })
            }
            (failed, _) => failed,
        };
        *driver.get_mut() = Some(instance);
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
        let mut answer = result.map_err(Stop::Failed)?;
        // A plugin may have joined pieces of text, each of which held only a part of a secret.
        answer.text = self.backend.credentials.secrets.hide(answer.text);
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

    /// The valid answer that the output tool received in a turn that never ended, if there is one.
    pub async fn salvage(&self) -> Option<Value> {
        let answer = Answer { text: String::new(), value: self.tool.as_ref()?.take().0 };
        match self.backend.shared.checker.check(self.schema.as_ref()?, &answer).await.ok()? {
            Verdict::Valid(value) => Some(value),
            Verdict::Invalid(_) => None,
        }
    }
}

fn stall_limit(setup: &Setup) -> Option<Duration> {
    setup.stall_ms.map(|millis| Duration::from_millis(millis.get()))
}

/// The pause for a plugin that cannot be instantiated. It started when it was loaded, so the cause
/// must be the machine.
fn no_room(cut: Cut) -> CallError {
    let message = format!(
        "this machine has no room for another instance of a backend: {cut}. Each takes over 4 GiB of \
         address space, though little memory. Raise `ulimit -v`, or lower the concurrency"
    );
    CallError::Paused(Pause::new(PauseReason::HostFault, message))
}

/// Reports that the prompt is too large if that is why the plugin ran out of memory. The error is
/// final, since every retry would fail in the same way.
fn blame_size(cut: Cut, bytes: usize) -> Stop {
    match cut {
        Cut::Trapped(Trap::Memory(limit)) if bytes > limit / PROMPT_COPIES => {
            let (size, limit) = (text::bytes(bytes), text::bytes(limit));
            let message = format!(
                "the prompt is too large to send: its {size} do not fit in the {limit} that its \
                 backend's plugin may use (limits.plugin_memory_bytes). Put the text in a file, and name that"
            );
            WorkflowError::invalid(message).into()
        }
        cut => cut.into(),
    }
}

/// Finds a process on which the session's MCP servers cannot leak to another session.
async fn place(
    backend: &Arc<Backend>,
    setup: &Setup,
    wants_tool: bool,
    is_alone: bool,
    takes_forms: bool,
) -> Result<(Lease, Placement), WorkflowError> {
    let leaks = matches!(backend.plugin().await?.descriptor().sharing, Sharing::ExclusiveTools);
    if is_alone || (leaks && !setup.mcp_servers.is_empty()) {
        return Ok((backend.lease(Placement::Alone, takes_forms).await?, Placement::Alone));
    }
    // Only the handshake tells whether the agent can reach the output tool, and whether its other
    // sessions would see the tool too.
    let must_reserve = |agent: &Value| {
        leaks
            && wants_tool
            && transport::offers(agent, HTTP_MCP)
            && !transport::has_extension(agent, PRIVATE_OUTPUT_TOOL)
    };
    if !backend.initialized().is_some_and(|agent| must_reserve(&agent)) {
        let shared = Placement::Pooled(Lane::Shared);
        let lease = backend.lease(shared, takes_forms).await?;
        if !must_reserve(lease.agent.initialized()) {
            return Ok((lease, shared));
        }
    }
    let reserved = Placement::Pooled(Lane::Reserved);
    Ok((backend.lease(reserved, takes_forms).await?, reserved))
}

fn noncompliance(attempts: usize, problem: &str, answer: &str) -> WorkflowError {
    let (attempts, last) =
        (text::counted(attempts, "attempt"), truncate(answer, MOST_QUOTED_BYTES));
    let message = format!(
        "the answer did not match the schema after {attempts}:\n{problem}\nThe last answer was: {last}"
    );
    WorkflowError::fatal(ErrorCode::SchemaNoncompliance, message)
}
