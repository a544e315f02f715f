//! Makes the call for an `agent()`, and for a later turn that a handle or a `thread` asks for.

use std::sync::Arc;

use agentprism_calls::TurnLink;
use agentprism_calls::worktree::{Access, Site, TreeRef};
use agentprism_core::CallIndex;
use agentprism_core::agent::{Routing, Setup, TurnRequest};
use agentprism_core::call::{CallInfo, CallKind};
use agentprism_core::dialect::with_kinds;
use agentprism_core::run::RunLimits;
use agentprism_sandbox::script::{Request, RequestKind};
use agentprism_store::{DefinedTools, Definition};

use super::{Intake, Made, Program};
use crate::options::{self, AgentOptions, Parsed};
use crate::routing::{CallProblem, Routed};
use crate::run::calls::{AgentWork, Work};
use crate::run::conversations::Session;

impl Intake {
    /// The next call's index, label and phase.
    fn name(&self, program: &Program, options: &mut AgentOptions) -> CallInfo {
        let phase = options.phase.clone().or_else(|| program.phase.clone());
        let label = options.label.take().unwrap_or_else(|| match &phase {
            Some(phase) => format!("{phase} agent {}", self.calls + 1),
            None => format!("agent {}", self.calls + 1),
        });
        CallInfo { phase, ..CallInfo::new(CallIndex(self.calls), CallKind::Agent, label) }
    }

    /// Whether the request is an `agent()` that needs a default backend, and none has been chosen.
    pub fn lacks_default_backend(&self, request: &Request) -> bool {
        if self.router.pins.default_backend.is_some() || !matches!(request.kind, RequestKind::Agent)
        {
            return false;
        }
        let (Ok(Parsed { mut options, .. }), Some(program)) =
            (options::agent(&request.input), self.programs.get(&request.program))
        else {
            return false;
        };
        let (phase, site) = (self.name(program, &mut options).phase, site_of(request));
        let routed = self.router.route(
            &options,
            (&program.meta, program.dialect),
            phase.as_deref(),
            site.as_deref(),
        );
        matches!(routed, Err(CallProblem::NeedsDefaultBackend))
    }

    pub fn set_default_backend(&mut self, name: String) {
        self.router.pins.default_backend = Some(name);
    }

    pub(super) fn agent(
        &self,
        program: &Program,
        request: &Request,
        mut parsed: Parsed<AgentOptions>,
        is_first_turn: bool,
    ) -> Result<Made, String> {
        let thread = parsed.options.thread.take();
        let thread = thread.map(|name| (name, options::of_session(&request.input)));
        if let Some((name, options)) = thread.as_ref().filter(|_| !is_first_turn)
            && let Some(session) =
                self.conversations.of_thread(&(request.program, name.clone()), options)?
        {
            return Ok(self.later_turn(program, session, parsed, false));
        }
        let Parsed { prompt, mut options, mut warnings } = parsed;
        let info = self.name(program, &mut options);
        let site = site_of(request);
        let routed = self.router.route(
            &options,
            (&program.meta, program.dialect),
            info.phase.as_deref(),
            site.as_deref(),
        );
        let Routed { route, spec, fallback, alternatives, definition, warnings: of_routing, slip } =
            routed.map_err(|problem| format!("agent(): {problem}"))?;
        warnings.extend(of_routing);
        let isolated =
            (options.isolation.is_some() || definition.in_worktree).then_some(&*info.label);
        let (tier, retries, may_reuse) = (options.tier.take(), retries(&options), options.reuse);
        let named = options.worktree.take();
        let (setup, prompt) = options.into_request(prompt, info.label.clone(), &route, &self.cwd);
        let mut setup = defined(setup, &definition);
        let mut place =
            |named| self.trees.known.place_agent((named, isolated), &mut setup.cwd, &self.cwd);
        // A bad `worktree` option is only an objection, because version 0.1 ignored the option and
        // its runs must still replay.
        let (access, misplaced) = match place(named.as_ref()) {
            Ok(access) => (access, None),
            Err(problem) => (place(None).unwrap_or_default(), Some(format!("agent(): {problem}"))),
        };
        let role = Some(definition.role).filter(|role| !role.is_empty());
        let is_isolated = matches!(access.site, Site::New(_));
        let notes = notes(&info, is_isolated);
        let first = spec.as_deref().and_then(|spec| spec.trim().split('/').next());
        let uses_default = !first.is_some_and(|first| first.eq_ignore_ascii_case(&route.backend));
        let phase = info.phase.clone();
        let routing = Routing { uses_default, site, phase, tier, spec, fallback: fallback.clone() };
        let work = AgentWork {
            request: Arc::new(TurnRequest { key: None, setup, role, prompt, notes, routing }),
            link: TurnLink::first(info.index),
            after: None,
            may_be_followed: program.uses_handles || thread.is_some(),
            fallback,
            alternatives,
            retries: retries.unwrap_or(self.limits.agent_retries),
            may_reuse: may_reuse.unwrap_or(true),
        };
        let info = CallInfo { backend: Some(route.backend), model: route.model, ..info };
        Ok(Made {
            info,
            work: Work::Agent(work),
            access,
            warnings,
            objection: slip.or(misplaced),
            thread,
        })
    }

    /// A handle's `queue()` or `fork()`.
    pub(super) fn follow(
        &self,
        program: &Program,
        request: &Request,
        of: u32,
        is_fork: bool,
    ) -> Result<Made, String> {
        let parsed = options::later_turn(&request.input, is_fork, false)?;
        let name = if is_fork { "fork" } else { "queue" };
        let session =
            self.conversations.of_request(of).ok_or_else(|| match program.uses_handles {
                true => format!("{name}(): the call that it goes on from was refused"),
                false => format!(
                    "{name}(): no session was kept, since the script never spells out `.{name}`"
                ),
            })?;
        Ok(self.later_turn(program, session, parsed, is_fork))
    }

    fn later_turn(
        &self,
        program: &Program,
        Session { founding, last: (previous, after), .. }: &Session,
        Parsed { prompt, mut options, warnings }: Parsed<AgentOptions>,
        is_fork: bool,
    ) -> Made {
        let info = CallInfo {
            backend: Some(founding.setup.backend.clone()),
            model: founding.setup.model.clone(),
            follows: Some(previous.id.call),
            is_fork,
            ..self.name(program, &mut options)
        };
        let (retries, may_reuse) = (retries(&options), options.reuse);
        let (setup, prompt) =
            options.into_later_request(prompt, info.label.clone(), &founding.setup);
        let routing = Routing { phase: info.phase.clone(), ..founding.routing.clone() };
        let (role, notes) = (None, notes(&info, false));
        let work = AgentWork {
            request: Arc::new(TurnRequest { key: None, setup, role, prompt, notes, routing }),
            link: previous.followed_by(info.index, is_fork),
            after: Some(after.clone()),
            may_be_followed: true,
            fallback: founding.fallback.clone(),
            alternatives: founding.alternatives.clone(),
            retries: retries.unwrap_or(founding.retries),
            may_reuse: may_reuse.unwrap_or(true),
        };
        let access =
            founding.worktree.map(TreeRef::made_by).map(Access::within).unwrap_or_default();
        Made { info, work: Work::Agent(work), access, warnings, objection: None, thread: None }
    }
}

/// Applies an agent definition. The call's own options take precedence, but they can only tighten
/// the definition's limits.
fn defined(mut setup: Setup, definition: &Definition) -> Setup {
    let DefinedTools { limits, may_allow } = definition.tools.clone();
    if may_allow {
        setup.standing_answers.granted = with_kinds(limits.tools.as_deref().unwrap_or_default());
    }
    Setup {
        limits: limits.and(setup.limits),
        effort: setup.effort.or(definition.effort),
        max_turns: definition.max_turns,
        ..setup
    }
}

fn notes(call: &CallInfo, is_isolated: bool) -> Vec<String> {
    let paragraphs = [
        call.phase.as_ref().map(|phase| format!("Workflow phase: {phase}")),
        is_isolated.then(|| "Requested isolation: worktree".to_owned()),
        Some(format!("Task label: {}", call.label)),
    ];
    paragraphs.into_iter().flatten().collect()
}

fn retries(options: &AgentOptions) -> Option<u32> {
    options.retries.map(|retries| (retries as u32).min(RunLimits::MOST_RETRIES))
}

/// The key of the request's call site in `Pins::site_models`.
fn site_of(request: &Request) -> Option<String> {
    request.site.map(|at| format!("{}:{}:{}", at.source, at.line, at.column))
}
