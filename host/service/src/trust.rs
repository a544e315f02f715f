//! Applies the policy to a run: which agents and tools it gets, what is approved, and who may
//! answer its questions.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use agentprism_agents::{MockAnswers, MockHost, Scope};
use agentprism_core::agent::{AgentHost, AnswerChannel};
use agentprism_core::approval::{Approval, Approver, Decision, Terms};
use agentprism_core::config::{Config, Policy};
use agentprism_core::consent::{Consent, Withheld};
use agentprism_core::dialect::OWN_FOLDER;
use agentprism_core::event::Event;
use agentprism_core::run::Control;
use agentprism_core::task::blocking;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_engine::Grant;
use agentprism_git::{Git, PathTest, Worktrees};
use agentprism_process::confine::{PROJECT_SETTINGS, Place, Roots};
use agentprism_store::{Change, RunRecord};
use serde_json::Value;

use crate::default_backend::Method;
use crate::remote::secrets_of;
use crate::tools::Tools;
use crate::{Service, ServiceError};

/// Who answers a run's calls.
pub(crate) enum Answerer<'a> {
    /// This machine's agents. The approver is asked if the script needs approval.
    Real(Option<&'a dyn Approver>),
    /// The cluster's workers, which apply their own approvals. Holds the backends that they serve.
    Remote(Vec<String>),
    Mock {
        answers: Option<Arc<MockAnswers>>,
        speaks_acp: bool,
    },
}

impl Service {
    pub(crate) async fn policy(&self, project: &Path) -> Result<Policy, ServiceError> {
        let (config, project) = (self.config.clone(), project.to_owned());
        blocking(move || read_policy(&config, &project)).await
    }

    /// Returns a test for whether the policy denies reading a file. Most runs never use it, so the
    /// denials are computed on first use.
    pub(crate) fn hidden_files(&self, policy: &Policy, project: &Path) -> PathTest {
        let (config, place) = (self.config.clone(), Place::of(project));
        let policy = Policy { deny_write: Vec::new(), ..policy.clone() };
        let is_denied = LazyLock::new(move || {
            Roots::new(&[], &[], &place, &config).under(&policy, &place, &config).denied()
        });
        Arc::new(move |path| is_denied(path))
    }

    /// Returns the policy for operations that belong to no project.
    pub(crate) fn current_policy(&self) -> Result<Policy, ServiceError> {
        self.config.current_policy().map_err(|error| ServiceError::Input(error.to_string()))
    }

    /// The agents and the tools of a project, under its policy.
    pub(crate) async fn scope(
        &self,
        project: &Path,
        meta: &Value,
        given: Vec<Approval>,
        mock: bool,
    ) -> Result<(Scope, Arc<Tools>), ServiceError> {
        self.scope_under(self.policy(project).await?, project, meta, given, mock).await
    }

    pub(crate) async fn scope_under(
        &self,
        policy: Policy,
        project: &Path,
        meta: &Value,
        given: Vec<Approval>,
        mock: bool,
    ) -> Result<(Scope, Arc<Tools>), ServiceError> {
        let (config, agents, toolbox) =
            (self.config.clone(), self.agents.clone(), self.toolbox.clone());
        let (project, meta) = (project.to_owned(), meta.clone());
        let read = move || {
            let tools = Arc::new(Tools {
                toolbox,
                checker: agents.checker(),
                project: project.clone(),
                policy: policy.clone(),
                worktrees: worktrees_of(&config, &project, may_confine(&config, &policy, &meta)),
                most_result_bytes: config.limits.result_bytes.get(),
                mock,
                mock_answers: None,
            });
            let consent = Consent { policy, trusts_scripts: config.trusts_scripts, given };
            let scope = agents.scope(project, consent, &meta, Some(tools.clone()));
            Ok((scope.map_err(ServiceError::Rejected)?, tools))
        };
        blocking(read).await
    }

    /// Fails unless every backend in the script's `meta` is approved, or the answers are mock.
    pub(crate) async fn grant(
        &self,
        project: &Path,
        meta: &Value,
        given: Vec<Approval>,
        answerer: Answerer<'_>,
    ) -> Result<Grant, ServiceError> {
        let mock = matches!(answerer, Answerer::Mock { .. });
        let (mut scope, mut tools) = self.scope(project, meta, given, mock).await?;
        let policy = scope.consent.policy.clone();

        let declared = meta["backends"].as_object().into_iter().flat_map(|all| all.keys());
        let shadowed = declared.filter(|name| !scope.declares(&name.to_lowercase()));
        let warn = |name| {
            format!(
                "meta.backends declares \"{name}\", and your own backend of that name is used instead"
            )
        };
        let mut warnings: Vec<_> = shadowed.map(warn).collect();
        if let Answerer::Real(approver) = answerer {
            let terms = scope.terms().map_err(ServiceError::Rejected)?;
            let approved = match scope.consent.check(terms.clone()) {
                // Store the approvals that came from the environment with the run, so that a resume
                // does not need the variable.
                Ok(grants) => {
                    let granted = terms
                        .iter()
                        .zip(grants)
                        .map(|(terms, grant)| terms.approved_by(grant.channel));
                    granted
                        .filter(|approval| approval.channel == AnswerChannel::Environment)
                        .collect()
                }
                Err(Withheld::Denied(denial)) => {
                    return Err(ServiceError::Rejected(denial.error()));
                }
                Err(Withheld::Unapproved(terms)) => obtain(terms, approver).await?,
            };
            scope.consent.given.extend(approved);
        }
        let approvals = scope.consent.given.clone();
        let method = match &answerer {
            Answerer::Real(_) => Method::Trial,
            Answerer::Remote(served) => Method::Served(served.clone()),
            Answerer::Mock { .. } => Method::FirstInstalled,
        };
        let agents: Arc<dyn AgentHost> = match answerer {
            Answerer::Real(_) => self.agent_host(scope, project),
            Answerer::Remote(served) => {
                let names = BTreeSet::from_iter(scope.backends().into_iter().chain(served));
                self.remote_host(project, meta, names.into_iter().collect()).await?
            }
            Answerer::Mock { answers, speaks_acp } => {
                warnings.extend(scope.foresee(scope.terms()));
                Arc::make_mut(&mut tools).mock_answers.clone_from(&answers);
                Arc::new(MockHost { scope: scope.into(), answers, speaks_acp })
            }
        };
        let private_paths = self.config.private_paths();
        let is_secret =
            agents.is_remote().then(|| secrets_of(&self.config, &policy, &Place::of(project)));
        let worktrees = Worktrees { is_secret, ..tools.worktrees.clone() };
        let is_hidden = self.hidden_files(&policy, project);
        Ok(Grant {
            agents,
            default_backend: self.backend_chooser(project, &policy, method),
            tools,
            worktrees,
            policy,
            is_hidden,
            private_paths,
            approvals,
            warnings,
        })
    }

    /// Fails under `strict`, where a model may not settle agents' requests for permission in
    /// advance.
    pub async fn check_model_may_permit(&self, project: &Path) -> Result<(), ServiceError> {
        match self.policy(&self.project(project)?).await?.is_strict() {
            true => Err(ServiceError::Input(
                "under the strict profile, only a person may answer requests for permission. Leave out `permissions`".to_owned(),
            )),
            false => Ok(()),
        }
    }

    /// Under `strict`, refuses and records an action that comes from the MCP tool or an MCP host's
    /// panel, because a model may be behind it.
    pub(crate) async fn require_person(
        &self,
        run: &RunRecord,
        channel: AnswerChannel,
        action: &str,
        command: &str,
    ) -> Result<(), ServiceError> {
        let id = &run.id;
        let advice = match channel {
            AnswerChannel::Tool => format!("Ask the user to run `agentprism {command} {id}`"),
            AnswerChannel::App => format!(
                "From an MCP host's panel, a person cannot be told from a model. Use `agentprism ui {id}`"
            ),
            _ => return Ok(()),
        };
        if !self.policy(run.project_dir.as_ref()).await?.is_strict() {
            return Ok(());
        }
        let reason = format!("under the strict profile, only a person may do that. {advice}");
        let (denial, store) =
            (Decision { channel, ..Decision::denial(action, reason) }, self.store().await?);
        let error = ServiceError::Input(denial.error().message);
        match store.claim(&run.id).await? {
            Ok(writer) => {
                writer
                    .close(vec![Change::Event(
                        Event::Policy { call_index: None, decision: denial }.into(),
                    )])
                    .await?
            }
            Err(_) => drop(store.request(run.id.clone(), Control::Denied(denial)).await?),
        }
        Err(error)
    }
}

/// Whether any agent of a run could be confined. `meta` is that of the run's script.
pub(crate) fn may_confine(config: &Config, policy: &Policy, meta: &Value) -> bool {
    policy.confines()
        || meta["backends"].as_object().is_some_and(|declared| !declared.is_empty())
        || config.backends.values().any(|backend| backend.confine || backend.permissions.is_some())
}

/// Returns a project's worktree settings. If agents may be confined, Git must not run code that
/// they wrote in the project, since it would run unconfined.
pub fn worktrees_of(config: &Config, project: &Path, may_confine: bool) -> Worktrees {
    let names = PROJECT_SETTINGS.iter().map(|name| name.trim_end_matches('/'));
    Worktrees {
        git: Git::new(&config.environment, may_confine.then_some(project)),
        folder: config.worktrees.folder.clone(),
        setup: config.worktrees.setup.clone(),
        agent_settings: names
            .filter(|name| ![".git", OWN_FOLDER].contains(name))
            .map(str::to_owned)
            .collect(),
        project: project.to_owned(),
        is_secret: None,
    }
}

fn read_policy(config: &Config, project: &Path) -> Result<Policy, ServiceError> {
    let policy =
        config.policy_for(project).map_err(|error| ServiceError::Input(error.to_string()))?;
    let allowed = policy.check_project(project, &config.home);
    allowed.map_err(|denial| ServiceError::Rejected(denial.error()))?;
    Ok(policy)
}

/// Asks the approver about each set of terms in turn, and fails at the first refusal.
pub(crate) async fn obtain(
    all: Vec<Terms>,
    approver: Option<&dyn Approver>,
) -> Result<Vec<Approval>, ServiceError> {
    let Some(approver) = approver else { return Err(ServiceError::Unapproved(all)) };
    for terms in &all {
        if !approver.approves(terms).await {
            let message = format!("{} was not approved", terms.subject);
            return Err(ServiceError::Rejected(WorkflowError::fatal(
                ErrorCode::ApprovalRequired,
                message,
            )));
        }
    }
    Ok(all.iter().map(|terms| terms.approved_by(approver.channel())).collect())
}
