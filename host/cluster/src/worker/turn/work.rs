//! The work of one turn: read the order, bring a folder to its commit, run the agent there, and
//! commit its edits.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use agentprism_calls::worktree::{check_setup, setup_call};
use agentprism_calls::{DailySpend, Spending};
use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, CloseReason, Opening, SessionPlan,
};
use agentprism_core::approval::Terms as Approvals;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::task::blocking;
use agentprism_core::tool::ToolCall;
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError, paths};
use agentprism_git::{Gathered, GitError, some_of};
use agentprism_service::ServiceError;
use agentprism_service::remote::Equipment;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use crate::names::{self, TurnId};
use crate::temporal::Data;
use crate::wire::{Edits, End, Order, with_answer};
use crate::worker::Shared;
use crate::worker::folders::{Folder, Hold};
use crate::worker::paths::Rewrite;
use crate::worker::relay::{Relay, Terms};

/// A turn that is ready for its agent.
struct Ready {
    order: Order,
    equipment: Equipment,
    folder: Arc<Folder>,
    /// Translates the worker's paths into the owner's.
    rewrite: Rewrite,
    _hold: Hold,
    _slot: Option<OwnedSemaphorePermit>,
}

/// An error that pauses the run, because the problem is with this machine and not with the call.
fn pause(cause: impl ToString) -> CallError {
    CallError::Paused(Pause::new(PauseReason::Cluster, cause.to_string()))
}

fn refusal(error: ServiceError) -> CallError {
    error.rejection().map_or_else(|| pause(&error), CallError::Failed)
}

/// Resolves `path` below `top`. Returns `None` if it leads into `.git` or outside `top`, as it may
/// through a symlink in the commit.
fn inside(top: &Path, path: &Path) -> Option<PathBuf> {
    let is_plain = path
        .components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")));
    Some(paths::resolve(&top.join(path))).filter(|found| is_plain && found.starts_with(top))
}

impl Shared {
    pub(super) async fn work(
        &self,
        id: &TurnId,
        input: &Data,
        relay: &Arc<Relay>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> (End, Option<Edits>) {
        let stopped = || if self.draining.is_cancelled() { End::Left } else { End::Stopped };
        // A draining worker leaves a turn that has not begun to another worker.
        let preparing = self.draining.run_until_cancelled(self.prepare(id, input, relay, slot));
        let ready = match relay.stop.run_until_cancelled(preparing).await.flatten() {
            Some(Ok(ready)) => ready,
            Some(Err(error)) => return (End::Failed(error), None),
            None => return (stopped(), None),
        };
        let result = relay.stop.run_until_cancelled(ask(&ready, relay)).await;
        let stays_open = close(&ready, relay, result.is_none()).await;
        let mut end = match result {
            Some(Ok(mut answer)) => {
                ready.rewrite.value(&mut answer);
                End::Answered(answer)
            }
            Some(Err(CallError::Paused(it)))
                if it.reason == PauseReason::Budget && relay.at_cap.is_cancelled() =>
            {
                End::AtCap
            }
            // The run's user cannot give approvals for this machine, so say how to give them here.
            Some(Err(CallError::Paused(it))) if !it.approvals.is_empty() => {
                End::Failed(pause(format!(
                    "the script needs approval for:\n{}\nList the id under `approved` in the [policy] of that worker, and resume",
                    Approvals::describe(&it.approvals)
                )))
            }
            Some(Err(error)) => End::Failed(error),
            None => stopped(),
        };
        let edits = gather(&ready, relay).await.unwrap_or_else(|error| {
            let message = format!("its edits could not be committed: {error}");
            let error = WorkflowError::fatal(ErrorCode::WorktreeError, message);
            end = End::Failed(match &end {
                End::Answered(answer) => with_answer(error, answer).into(),
                _ => error.into(),
            });
            None
        });
        let is_kept = stays_open || ready.order.may_be_followed || !matches!(end, End::Answered(_));
        self.folders.put_back(ready.folder, is_kept);
        (end, edits)
    }

    async fn read_order(&self, id: &TurnId, input: &Data) -> Result<Order, String> {
        let order: Order = match input.read()? {
            Some(order) => order,
            None => {
                let (clone, id) = (self.clone.clone(), id.clone());
                blocking(move || {
                    clone.fetch_order(&id).map_err(|error| clone.cannot("fetch from", error))
                })
                .await?
                .read()?
            }
        };
        let backend = &order.request.setup.backend;
        if !self.member.backends.contains(backend) {
            return Err(format!("it does not serve backend {backend:?}"));
        }
        let has_commits = order
            .others
            .iter()
            .chain([&order.base, &order.head, &order.staged])
            .all(|id| names::is_commit(id));
        match has_commits && names::is_plain(&order.folder) {
            true => Ok(order),
            false => Err("the order names no commit, or no folder".to_owned()),
        }
    }

    async fn prepare(
        &self,
        id: &TurnId,
        input: &Data,
        relay: &Arc<Relay>,
        mut slot: Option<OwnedSemaphorePermit>,
    ) -> Result<Ready, CallError> {
        let mut order = self.read_order(id, input).await.map_err(pause)?;
        if slot.is_none() {
            slot = relay.waiting(self.slots.clone().acquire_owned()).await.ok();
        }
        let (clone, run, project) = (self.clone.clone(), id.run.clone(), order.project.clone());
        let commits = Vec::from_iter(order.others.iter().chain([&order.base]).cloned());
        let project = blocking(move || {
            commits.iter().try_for_each(|commit| clone.fetch_base(&run, commit)).map_err(
                |error| {
                    clone.cannot("fetch the turn's files from", error)
                        + "\nIts `git_remote` must be the same repository as the owner's"
                },
            )?;
            let project = inside(&clone.worktrees.project, &project)
                .ok_or("the order's project is outside the clone")?;
            std::fs::create_dir_all(&project)
                .map_err(|error| format!("cannot make {}: {error}", project.display()))?;
            Ok::<_, String>(project)
        });
        let equipment = self
            .service
            .equip(&project.await.map_err(pause)?, order.narrowing.clone())
            .await
            .map_err(refusal)?;

        let folder = self.folders.get(&order.folder);
        let rewrite = Rewrite {
            from: order.owners_top.clone(),
            to: folder.tree().path.display().to_string(),
        };
        let request = &mut order.request;
        let texts = request.role.iter_mut().chain(&mut request.setup.developer_instructions);
        texts
            .chain([&mut request.prompt.text])
            .chain(&mut request.notes)
            .for_each(|text| rewrite.text(text));
        let (rewrite, is_read_only) = (rewrite.reversed(), request.setup.limits.read_only);
        let _ = relay.terms.set(Terms {
            route: request.setup.route(),
            allowance: order.allowance,
            ceilings: equipment.policy.cap(Default::default()).0,
            takes_forms: order.takes_forms,
            rewrite: rewrite.clone(),
            daily: self.charge(&id.run, &equipment).await.map_err(refusal)?,
        });

        let mut hold = relay.waiting(folder.hold(&order.base, is_read_only)).await;
        if matches!(hold, Hold::Alone(_)) {
            self.furnish(&folder, &order, &equipment, relay).await?;
        }
        if is_read_only {
            hold = hold.share(&order.base);
        }
        let cwd = &mut order.request.setup.cwd;
        if order.may_make_cwd
            && inside(&folder.tree().path, cwd).is_some_and(|found| !found.exists())
        {
            let path = cwd.clone();
            folder.git(move |checkout| checkout.make_folder(&path)).await.map_err(pause)?;
        }
        *cwd =
            inside(&folder.tree().path, cwd).filter(|found| found.is_dir()).ok_or_else(|| {
                WorkflowError::invalid(format!(
                    "a call cannot work in {}, which Git ignores or which is another repository",
                    cwd.display()
                ))
            })?;
        Ok(Ready { order, equipment, folder, rewrite, _hold: hold, _slot: slot })
    }

    /// The `Spending` and the index under which the turn counts against this worker's daily cap, if
    /// there is one.
    async fn charge(
        &self,
        run: &RunId,
        equipment: &Equipment,
    ) -> Result<Option<(Spending, CallIndex)>, ServiceError> {
        let Some(cap) = equipment.policy.max_daily_cost else { return Ok(None) };
        let Some(store) = self.service.store_to_charge(run).await? else { return Ok(None) };
        let start = async || {
            let spending = Spending::new(Default::default());
            (spending.clone(), DailySpend::start(store, spending))
        };
        let (spending, daily) = self.daily.get_or_init(start).await;
        daily.hold_to(Some(cap.0)).await;
        Ok(Some((spending.clone(), CallIndex(self.charged_turns.fetch_add(1, Ordering::Relaxed)))))
    }

    /// Brings the folder to the order's commit, and runs the setup if the folder has not had it.
    async fn furnish(
        &self,
        folder: &Arc<Folder>,
        order: &Order,
        equipment: &Equipment,
        relay: &Arc<Relay>,
    ) -> Result<(), CallError> {
        let unmade = |error: GitError| pause(format!("cannot make a worktree: {error}"));
        let (base, is_users) = (order.base.clone(), self.clone.is_users);
        let setup = order.setup.clone().unwrap_or_else(|| self.clone.worktrees.setup.clone());
        let made = folder.git(move |checkout| {
            checkout.tree.setup = setup;
            checkout.start_from(&base)?;
            Ok((if is_users { None } else { checkout.special_needs()? }, checkout.needs_setup()))
        });
        let ((special, needs_setup), warnings) = made.await.map_err(unmade)?;
        if let Some(special) = special {
            return Err(pause(format!(
                "the project has {special}. Start the worker with --clone and a clone that has them"
            )));
        }
        warnings.iter().for_each(|warning| relay.warn(warning));
        if needs_setup {
            let tree = folder.tree();
            let call = ToolCall { worktree: Some(tree.clone()), ..setup_call(&tree) };
            check_setup(&tree, equipment.tools.call(&call, relay.clone()).await)?;
            // Undo the setup's changes to tracked files, since only the owner commits those.
            let base = order.base.clone();
            folder
                .git(move |checkout| {
                    checkout.start_from(&base).and_then(|()| checkout.note_set_up())
                })
                .await
                .map_err(unmade)?;
        }
        let (head, staged) = (order.head.clone(), order.staged.clone());
        folder.git(move |checkout| checkout.imitate(&head, &staged)).await.map(drop).map_err(unmade)
    }
}

/// The key of a session that is kept open. It includes the policy, so that a session is never
/// reused under a different one.
fn session_key(ready: &Ready, id: &str) -> String {
    format!("{}/{id}", ready.equipment.policy.sha256())
}

async fn ask(ready: &Ready, relay: &Arc<Relay>) -> Result<Value, CallError> {
    let Ready { order: Order { request, opening, .. }, equipment, folder, .. } = ready;
    let kept = match opening {
        Opening::Resume(session) => {
            folder.open_sessions.lock().remove(&session_key(ready, &session.id))
        }
        _ => None,
    };
    let session: Arc<dyn AgentSession> = match kept {
        Some(session) => session,
        None => {
            let plan = SessionPlan {
                opening: opening.clone(),
                worktree: Some(folder.tree()),
                ..SessionPlan::default()
            };
            equipment.agents.clone().open(request, plan, relay.clone()).await?.into()
        }
    };
    *relay.session.lock() = Some(session.clone());
    session.turn(request, relay.clone()).await
}

/// Closes the session and waits for the agent to stop. If more turns may follow and the agent
/// cannot reopen the session, it is kept open instead, and this returns true.
async fn close(ready: &Ready, relay: &Relay, is_cut_short: bool) -> bool {
    let Some(session) = relay.session.lock().take() else { return false };
    let id = relay.progress().session.map(|session| session.id);
    if let Some(id) = id.filter(|_| ready.order.may_be_followed && session.status().is_transient) {
        if is_cut_short {
            session.interrupt().await;
        }
        if session.status().is_open {
            ready.folder.open_sessions.lock().insert(session_key(ready, &id), session);
            return true;
        }
    }
    session.close(if is_cut_short { CloseReason::Cancelled } else { CloseReason::Idle }).await;
    false
}

async fn gather(
    Ready { order, folder, .. }: &Ready,
    relay: &Relay,
) -> Result<Option<Edits>, GitError> {
    if order.request.setup.limits.read_only {
        return Ok(None);
    }
    let label = &order.request.setup.label;
    let message = format!("{}\n", label.replace(char::is_control, " "));
    let (head, base, is_shared_tree) =
        (order.head.clone(), order.base.clone(), order.setup.is_none());
    let commit = folder.git(move |checkout| {
        let (mut gathered, path) =
            (checkout.gather(&head, &message)?, checkout.tree.path.display().to_string());
        // A file that the agent untracked but left on disk is rightly gone from a worktree's
        // branch. In the user's own checkout, it must not be deleted.
        if is_shared_tree {
            gathered.tip = checkout.keep_untracked(gathered.tip)?;
        }
        let misled = if gathered.tip == base {
            Vec::new()
        } else {
            checkout.origin.files_gaining(&path, [&base, &gathered.tip])?
        };
        Ok((gathered, misled))
    });
    let ((Gathered { tip, own_commit, unsettled, ignored }, misled), warnings) = commit.await?;
    warnings.iter().for_each(|warning| relay.warn(warning));
    if let Some(names) = some_of(&ignored) {
        relay.warn(&format!("files that Git ignores are not brought back from a worker: {names}"));
    }
    if let Some(names) = some_of(&misled) {
        relay.warn(&format!("\"{label}\" wrote the path of its folder on a worker into {names}"));
    }
    let has_news = tip != order.base || own_commit.is_some() || unsettled.is_some();
    Ok(has_news.then_some(Edits { tip, head: own_commit, unsettled }))
}
