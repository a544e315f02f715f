//! The store through its own API, with no engine or process.

use std::sync::mpsc;

use agentprism_core::CallIndex;
use agentprism_core::call::{CallInfo, CallKind, CallState, Source};
use agentprism_core::run::{Control, Ending, RunLimits};
use agentprism_store::*;
use serde_json::json;

struct Run {
    store: Store,
    id: agentprism_core::RunId,
    writer: RunWriter,
}

impl Run {
    async fn new(store: &Store, id: &str, reuses: Option<&Run>) -> Self {
        let pins = json!({
            "meta": {}, "defaultBackend": "test", "backends": [], "siteModels": {}, "tiers": {},
            "definitions": [], "workflowFolders": [],
        });
        let run = NewRun {
            id: id.parse().unwrap(),
            name: "test".to_owned(),
            project_dir: "/project".to_owned(),
            earlier_places: Vec::new(),
            mock: false,
            dialect: serde_json::from_value(json!("agentprism")).unwrap(),
            limits: RunLimits::default(),
            settings: Default::default(),
            files: None,
            reuse: reuses.map(|from| ReusePlan {
                restarts: Default::default(),
                from: from.id.clone(),
                attempt: 1,
                rerun: Vec::new(),
                drops_unreached: false,
            }),
            admission: Admission {
                runtime: "runtime".to_owned(),
                pins: serde_json::from_value(pins).unwrap(),
                script_name: "test.js".to_owned(),
                script: String::new(),
                args: None,
            },
            runtime: b"",
        };
        Self {
            store: store.clone(),
            id: run.id.clone(),
            writer: store.create_run(run).await.unwrap(),
        }
    }

    async fn write(&self, mut changes: Vec<Change>) -> Result<(), StoreError> {
        self.writer.write(&mut changes, Durability::Written).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader, &RunRecord) -> Result<T, StoreError> + Send + 'static,
    ) -> T {
        let id = self.id.clone();
        self.store.read(move |reader| read(reader, &reader.owned_run(&id)?)).await.unwrap()
    }

    /// Call N asks "ask N", and its outcome is the journal's entry N.
    async fn finish_turn(&self, index: u32, follows: Option<u32>, reuses: Option<&Candidate>) {
        let (call, session) = (CallIndex(index), Some("session".into()));
        let entry = JournalEntry {
            seq: index as usize,
            reused: reuses.map(|old| old.seq),
            value: Some(json!(format!("answer {index}")).to_string().into()),
            ..JournalEntry::new(index, Some(call), Source::Agent)
        };
        let plan =
            reuses.map_or(CallPlan { session, ..CallPlan::default() }, |old| old.plan.clone());
        let changes =
            vec![queued(index, follows), Change::CallPlanned(call, plan), Change::Journal(entry)];
        self.write(changes).await.unwrap();
    }

    async fn candidates(&self) -> Vec<Candidate> {
        self.read(|reader, run| reader.history(run)).await.candidates
    }
}

fn queued(index: u32, follows: Option<u32>) -> Change {
    let info = CallInfo::new(CallIndex(index), CallKind::Agent, format!("call {index}"));
    Change::CallQueued(Box::new(NewCall {
        info: CallInfo { follows: follows.map(CallIndex), ..info },
        request: index,
        after: 0,
        identity: index.to_string(),
        site: None,
        input: json!({"prompt": format!("ask {index}"), "preamble": ["Role"]}).to_string(),
    }))
}

#[tokio::test]
async fn a_write_is_whole_or_absent_and_none_follows_one_that_failed() {
    let run = Run::new(&Store::scratch().await.unwrap(), "a-a", None).await;
    run.write(vec![queued(0, None)]).await.unwrap();
    assert!(run.write(vec![queued(1, None), queued(0, None)]).await.is_err());
    assert!(run.write(vec![queued(2, None)]).await.is_err());
    run.writer.clone().close(vec![Change::End(Ending::Stopped)]).await.unwrap();
    let calls = run.read(|reader, run| reader.calls(run)).await;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call.state)), [CallState::Unfinished]);
}

#[tokio::test]
async fn a_slow_read_holds_up_no_other() {
    let store = Store::scratch().await.unwrap();
    let ((begun, has_begun), (release, released)) =
        (tokio::sync::oneshot::channel(), mpsc::channel());
    let slow = store.read(move |reader| {
        begun.send(()).unwrap();
        released.recv().unwrap();
        reader.last_request()
    });
    let quick = async {
        has_begun.await.unwrap();
        let read = store.read(|reader| reader.last_request()).await;
        release.send(()).unwrap();
        read
    };
    assert_eq!(tokio::try_join!(slow, quick).unwrap(), (0, 0));
}

#[tokio::test]
async fn a_resume_drops_only_the_requests_that_came_before_its_claim() {
    let run = Run::new(&Store::scratch().await.unwrap(), "a-a", None).await;
    run.store.request(run.id.clone(), Control::Pause).await.unwrap();
    let last_request = run.read(|reader, _| reader.last_request()).await;
    run.store.request(run.id.clone(), Control::Stop).await.unwrap();
    run.write(vec![Change::Resume { limits: RunLimits::default(), last_request }]).await.unwrap();
    let left = run.read(|reader, run| reader.controls(&run.id, 0)).await;
    assert_eq!(Vec::from_iter(left.into_iter().map(|(_, control)| control)), [Control::Stop]);
}

#[tokio::test]
async fn a_turn_keeps_its_id_through_reuse_and_where_it_was_not_reached() {
    let store = Store::scratch().await.unwrap();
    let first = Run::new(&store, "a-a", None).await;
    first.finish_turn(0, None, None).await;
    first.finish_turn(1, Some(0), None).await;
    let second = Run::new(&store, "b-b", Some(&first)).await;
    let inherited = second.candidates().await;
    assert!(inherited[1].follows.is_some() && inherited[1].follows == inherited[0].plan.turn);

    second.finish_turn(0, None, Some(&inherited[0])).await;
    let ids = |all: &[Candidate]| {
        Vec::from_iter(all.iter().map(|old| (old.plan.clone(), old.follows.clone())))
    };
    assert_eq!(
        ids(&Run::new(&store, "c-c", Some(&second)).await.candidates().await),
        ids(&inherited)
    );
}

#[tokio::test]
async fn only_the_first_attempt_to_go_on_from_a_turn_gets_its_session() {
    let store = Store::scratch().await.unwrap();
    let first = Run::new(&store, "a-a", None).await;
    first.finish_turn(0, None, None).await;
    let second = Run::new(&store, "b-b", Some(&first)).await;
    second.finish_turn(0, None, second.candidates().await.first()).await;
    for (run, has_moved_on) in [(&second, false), (&first, true), (&second, false)] {
        run.write(vec![Change::ContinueTurn(CallIndex(0))]).await.unwrap();
        let found = run.read(|reader, run| reader.is_continued_elsewhere(run, CallIndex(0))).await;
        assert_eq!(found, has_moved_on);
    }
}

#[tokio::test]
async fn a_conversation_is_the_turns_that_lead_to_a_call_and_no_others() {
    let run = Run::new(&Store::scratch().await.unwrap(), "a-a", None).await;
    for (index, follows) in [(0, None), (1, Some(0)), (2, Some(0)), (3, Some(2))] {
        run.finish_turn(index, follows, None).await;
    }
    let turn = |n| Exchange {
        prompt: format!("Role\n\nask {n}"),
        answer: Some(format!("\"answer {n}\"")),
    };
    assert_eq!(
        run.read(|reader, run| reader.conversation(run, CallIndex(3))).await,
        [0, 2, 3].map(turn)
    );
}
