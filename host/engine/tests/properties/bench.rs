//! An engine and a store, with agents and a person who never give the same answer twice.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use agentprism_core::agent::{
    AgentHost, AgentSession, AnswerChannel, CallError, CallObserver, Opening, Permission,
    SessionPlan, TurnRequest,
};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler};
use agentprism_core::config::{Environment, Limits};
use agentprism_core::run::{RunLimits, RunStatus};
use agentprism_core::schema::{Mismatch, SchemaCheck};
use agentprism_core::tool::{ToolCall, ToolRunner, ToolSpec};
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use agentprism_engine::{
    AdmitError, Admitted, Engine, Grant, Library, ResumeSpec, ReuseSpec, RunLinks, RunSpec, Script,
};
use agentprism_git::{Git, Worktrees};
use agentprism_sandbox::Sandbox;
use agentprism_store::{NoteKind, RunRecord, Store};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

/// Only a run that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Seen {
    pub label: String,
    pub prompt: String,
    pub value: Value,
    /// The values that the script had when it made the call.
    pub seen: Vec<Value>,
    /// The label of the turn that it goes on from.
    pub after: Option<String>,
}

pub struct Executed {
    pub record: RunRecord,
    pub trace: Vec<Seen>,
    pub logs: Vec<String>,
    /// The labels of the calls that reached an agent.
    pub sent: Vec<String>,
}

pub struct Bench {
    folder: TempDir,
    engine: Engine,
    store: Store,
    answerer: Arc<Answerer>,
}

impl Bench {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let sandbox = Sandbox::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        let store = Store::open(folder.path().join("store")).await.unwrap();
        fs::create_dir(folder.path().join("project")).unwrap();
        Self {
            folder,
            engine: Engine::new(sandbox, Limits::default(), Arc::new(NoSchemas)),
            store,
            answerer: Arc::default(),
        }
    }

    pub fn project(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    /// Recreates the project with two files, which are committed if it is to be a repository.
    pub fn reset_project(&self, is_repository: bool) {
        let project = self.project();
        fs::remove_dir_all(&project)
            .and_then(|()| fs::create_dir_all(project.join("folder")))
            .unwrap();
        for name in ["tracked", "folder/tracked"] {
            fs::write(project.join(name), "first").unwrap();
        }
        if is_repository {
            let repository = git2::Repository::init(project).unwrap();
            let mut index = repository.index().unwrap();
            index.add_all(["*"], Default::default(), None).and_then(|()| index.write()).unwrap();
            let tree = repository.find_tree(index.write_tree().unwrap()).unwrap();
            let author = git2::Signature::now("test", "test@example.com").unwrap();
            repository.commit(Some("HEAD"), &author, &author, "First", &tree, &[]).unwrap();
        }
    }

    pub async fn run(&self, script: String, reuse: Option<&RunRecord>) -> Executed {
        self.execute(self.admit(script, reuse).await.unwrap()).await
    }

    pub async fn admit(
        &self,
        script: String,
        reuse: Option<&RunRecord>,
    ) -> Result<Admitted, AdmitError> {
        let spec = RunSpec {
            script: Script { name: "random.js".to_owned(), text: script, path: None },
            args: None,
            library: Library {
                project: self.project(),
                home: self.folder.path().to_owned(),
                workflow_folders: Vec::new(),
                is_hidden: Arc::new(|_| false),
            },
            dialect: None,
            site_models: Default::default(),
            mock_answers: None,
            limits: RunLimits { concurrency: 3, ..RunLimits::default() },
            default_backend: None,
            mock: false,
            settings: Default::default(),
            own_files: Vec::new(),
            reuse: reuse.map(|from| ReuseSpec {
                from: from.clone(),
                rerun: Vec::new(),
                allows_changed_files: false,
            }),
        };
        let admitted = async {
            let inspected = self.engine.inspect(&spec.script, &spec.library).await?;
            self.engine.admit(&self.store, spec, inspected, self.grant()).await
        };
        tokio::time::timeout(PATIENCE, admitted).await.expect("admission hangs")
    }

    fn grant(&self) -> Grant {
        let (policy, private_paths, approvals, warnings) = Default::default();
        Grant {
            is_hidden: Arc::new(|_| false),
            agents: self.answerer.clone(),
            default_backend: Arc::new(TestBackend),
            tools: self.answerer.clone(),
            worktrees: Worktrees {
                is_secret: None,
                git: Git::new(
                    &Environment { variables: Default::default(), cwd: self.project() },
                    None,
                ),
                folder: self.folder.path().join("worktrees"),
                setup: Vec::new(),
                agent_settings: Vec::new(),
                project: self.project(),
            },
            policy,
            private_paths,
            approvals,
            warnings,
        }
    }

    pub async fn resume(&self, id: &RunId) -> Executed {
        let (limits, settings, answers, rerun, own_files) = Default::default();
        let spec = ResumeSpec {
            restarts: Default::default(),
            id: id.clone(),
            project: self.project(),
            limits,
            settings,
            own_files,
            answers,
            retry_failed: false,
            rerun,
            channel: AnswerChannel::Library,
        };
        self.execute(self.engine.resume(&self.store, spec, self.grant()).await.unwrap()).await
    }

    /// Checks that each answer came from a session that held exactly the answers which the script
    /// got from the earlier turns of that conversation. Returns how many turns had earlier ones.
    pub fn check_conversations(&self, trace: &[Seen], context: &str) -> usize {
        let state = self.answerer.state.lock();
        let before =
            |turn: &&Seen| trace.iter().find(|old| Some(&old.label) == turn.after.as_ref());
        let later_turns = trace.iter().filter(|turn| turn.after.is_some());
        let check = |turn: &Seen| {
            let earlier = std::iter::successors(before(&turn), before);
            let mut expected: Vec<_> = earlier.map(|old| old.value.as_str().unwrap()).collect();
            expected.reverse();
            assert_eq!(
                state.memories[turn.value.as_str().unwrap()],
                expected,
                "{turn:?}, {context}"
            );
        };
        later_turns.map(check).count()
    }

    /// Leaves the latest run as if its process had died when its journal had `length` entries.
    /// Returns the labels of the calls in those.
    pub fn cut(&self, length: usize) -> Vec<String> {
        let db = rusqlite::Connection::open(self.folder.path().join("store/store.db")).unwrap();
        let latest = "(SELECT max(key) FROM attempts)";
        db.execute_batch(&format!(
            "BEGIN;
             DELETE FROM journal WHERE attempt = {latest} AND seq >= {length};
             DELETE FROM calls WHERE attempt = {latest} AND after > {length};
             DELETE FROM call_inputs WHERE attempt = {latest} AND call NOT IN (SELECT call FROM calls WHERE attempt = {latest});
             UPDATE calls SET journal = NULL, state = 'running' WHERE attempt = {latest} AND journal >= {length};
             UPDATE calls SET session = NULL WHERE attempt = {latest} AND journal IS NULL AND info ->> 'follows' IN
                 (SELECT call FROM calls WHERE attempt = {latest} AND journal IS NULL);
             DELETE FROM notes WHERE attempt = {latest} AND (NOT from_script OR seq NOT IN
                 (SELECT seq FROM notes WHERE attempt = {latest} AND from_script ORDER BY seq LIMIT {length} / 2));
             DELETE FROM results WHERE attempt = {latest};
             UPDATE attempts SET status = 'running' WHERE key = {latest};
             COMMIT"
        ))
        .unwrap();
        // The agents forget what came after the cut, as if that had never happened.
        let values = format!(
            "SELECT value ->> '$' FROM journal WHERE attempt = {latest} AND value LIKE '\"%'"
        );
        let mut kept = db.prepare(&values).unwrap();
        let kept: Vec<String> =
            kept.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        for session in &mut self.answerer.state.lock().sessions {
            session.retain(|answer| kept.contains(answer));
        }
        let sql = format!("SELECT 'c' || call FROM journal WHERE attempt = {latest}");
        let mut labels = db.prepare(&sql).unwrap();
        labels.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    async fn execute(&self, admitted: Admitted) -> Executed {
        let id = admitted.record.id.clone();
        let links = RunLinks {
            quota_wait: None,
            observer: None,
            events: tokio::sync::mpsc::channel(1).0,
            permissions: Arc::new(Permission::Deny),
            checkpoints: Some(self.answerer.clone()),
            shutdown: Default::default(),
        };
        tokio::time::timeout(PATIENCE, admitted.execute(links))
            .await
            .expect("the run hangs")
            .unwrap();
        let read = self.store.read(move |reader| {
            let record = reader.run(&id, None)?.unwrap();
            Ok((
                reader.result_json(&record)?,
                reader.notes(&record, NoteKind::Log, usize::MAX)?,
                record,
            ))
        });
        let (result, mut logs, record) = read.await.unwrap();
        assert_eq!(record.status, RunStatus::Completed, "{record:?}");
        logs.retain(|line| !line.starts_with("agent "));
        let sent = std::mem::take(&mut self.answerer.state.lock().sent);
        Executed { record, trace: serde_json::from_str(result.unwrap().get()).unwrap(), logs, sent }
    }
}

#[derive(Default)]
struct Answerer {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answers: u64,
    sent: Vec<String>,
    /// By each session's id, the answers that it holds.
    sessions: Vec<Vec<String>>,
    /// For each answer, those that its session held when it was given.
    memories: HashMap<String, Vec<String>>,
}

struct Session {
    answerer: Arc<Answerer>,
    id: usize,
}

impl Answerer {
    /// Returns a unique answer, after a delay that differs from one call to the next.
    async fn answer(&self, kind: &str) -> Value {
        let number = {
            let mut state = self.state.lock();
            state.answers += 1;
            state.answers
        };
        tokio::time::sleep(Duration::from_millis(fastrand::Rng::with_seed(number).u64(..5))).await;
        format!("{kind} {number}").into()
    }
}

#[async_trait]
impl AgentHost for Answerer {
    fn backends(&self) -> Vec<String> {
        vec!["test".to_owned()]
    }

    fn is_foreign(&self) -> bool {
        false
    }

    async fn open(
        self: Arc<Self>,
        _: &TurnRequest,
        plan: SessionPlan,
        _: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        let sessions = &mut self.state.lock().sessions;
        let copy = match &plan.opening {
            Opening::Fork(parent) => sessions[parent.id.parse::<usize>().unwrap()].clone(),
            _ => Vec::new(),
        };
        let id = match plan.opening {
            Opening::Resume(own) | Opening::Continue { session: own, .. } => {
                own.id.parse().unwrap()
            }
            _ => {
                sessions.push(copy);
                sessions.len() - 1
            }
        };
        Ok(Box::new(Session { answerer: self.clone(), id }))
    }
}

#[async_trait]
impl AgentSession for Session {
    async fn turn(
        &self,
        call: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let Self { answerer, id } = self;
        observer.begin(id.to_string().as_str().into()).await;
        // A session that is told of earlier turns holds their answers.
        let told = call.prompt.text.lines().filter_map(|line| line.strip_prefix("> answer "));
        let told: Vec<_> = told.map(|number| format!("answer {number}")).collect();
        if !told.is_empty() {
            answerer.state.lock().sessions[*id] = told;
            return Ok("ready".into());
        }
        answerer.state.lock().sent.push(call.setup.label.clone());
        let answer = answerer.answer("answer").await;
        {
            let (mut state, text) = (answerer.state.lock(), answer.as_str().unwrap().to_owned());
            let held = state.sessions[*id].clone();
            state.memories.insert(text.clone(), held);
            state.sessions[*id].push(text);
        }
        if let [action, name, _] = call.prompt.text.split(' ').collect::<Vec<_>>()[..] {
            let path = call.setup.cwd.join(name);
            match (action, fs::read(&path)) {
                ("write", _) => fs::write(path, answer.to_string()).unwrap(),
                ("touch", Ok(_)) => {
                    let file = fs::File::options().append(true).open(path).unwrap();
                    file.set_modified(SystemTime::now()).unwrap();
                }
                _ => {}
            }
        }
        match call.prompt.text.as_str() {
            "fail true" => {
                Err(WorkflowError::fatal(ErrorCode::SchemaNoncompliance, "scripted").into())
            }
            "fail false" => {
                Err(WorkflowError::recoverable(ErrorCode::AgentEmptyOutput, "scripted").into())
            }
            _ => Ok(answer),
        }
    }
}

#[async_trait]
impl ToolRunner for Answerer {
    async fn list(&self, _name: &str) -> Result<Vec<ToolSpec>, WorkflowError> {
        Ok(Vec::new())
    }

    async fn call(&self, _: &ToolCall, _: Arc<dyn CallObserver>) -> Result<Value, WorkflowError> {
        Ok(self.answer("output").await)
    }
}

#[async_trait]
impl CheckpointHandler for Answerer {
    async fn ask(&self, _checkpoint: &Checkpoint) -> Option<Value> {
        Some(self.answer("approval").await)
    }
}

struct NoSchemas;

#[async_trait]
impl SchemaCheck for NoSchemas {
    async fn mismatches(&self, _: &Value, _: &Value) -> Result<Vec<Mismatch>, String> {
        Err("no generated script has meta.args".to_owned())
    }
}

struct TestBackend;

#[async_trait::async_trait]
impl agentprism_engine::DefaultBackend for TestBackend {
    async fn choose(&self) -> String {
        "test".to_owned()
    }
}
