//! Running, watching, pausing, resuming and isolating.

use agentprism_sdk::*;
use serde_json::{Value, json};

use super::script;
use crate::support::{TEST_AGENT, World, assert_has};

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_watched_paused_and_resumed_by_another_client() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let mut live = client.events();
    let body = "return [await agent('@echo one\\n@wait go', { label: 'first' }), await agent('@echo ' + args)]";
    let run = client.workflow(script(body)).args("two").start().await.unwrap();
    let said = loop {
        let event = live.next().await.unwrap();
        if matches!(&event.kind, AgentEventKind::Text { chunk, .. } if chunk == "one") {
            break event;
        }
    };
    assert_eq!((said.label.as_str(), said.run_id.as_deref()), ("first", Some(run.id())));

    let other = world.client().build().unwrap();
    let seen = other.run(run.id()).await.unwrap();
    assert_eq!(seen.status().await.unwrap(), Status::Running);
    seen.pause().await.unwrap();
    world.write("go", "");
    let (own, theirs) = tokio::join!(run.outcome(), seen.outcome());
    let paused = own.unwrap();
    assert_eq!((paused.status, &paused.json), (Status::Paused, &theirs.unwrap().json));
    assert_has(paused.result_as::<Value>().unwrap_err(), &["a pause was requested"]);

    let resumed = other.resume(run.id()).start().await.unwrap();
    let (mut events, mut kinds) = (resumed.events(), Vec::new());
    while let Some(event) = events.next().await {
        match event.unwrap().kind {
            RunEventKind::CallEnded { index, usage, .. } => {
                kinds.push(format!("{index}: {}", usage.total))
            }
            RunEventKind::Status(status) => kinds.push(format!("{status:?}")),
            _ => {}
        }
    }
    assert_eq!(kinds, ["0: 15", "Paused", "Running", "1: 15", "Completed"]);
    assert_eq!(
        resumed.outcome().await.unwrap().result_as::<[String; 2]>().unwrap(),
        ["one", "two"]
    );
    assert_eq!((world.prompts().len(), client.runs(5).await.unwrap()[0].usage.total), (2, 30));
    assert_eq!(other.resume(run.id()).run().await.unwrap_err().kind(), ErrorKind::InvalidInput);
    tokio::join!(client.shutdown(), other.shutdown());
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_are_cancelled_retried_and_reused_and_a_run_is_stopped() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let body =
        "return [await agent('@once cut @wait never'), await agent('@once stopped @wait never')]";
    let run = client.workflow(script(body)).start().await.unwrap();
    world.wait_for_calls("running", 1);
    run.cancel_call(0).await.unwrap();
    world.wait_for_prompts(2);
    crate::support::wait_until("it waits", || world.project().join("stopped").exists());
    run.stop().await.unwrap();
    assert_eq!(run.outcome().await.unwrap().status, Status::Stopped);

    let outcome = client.resume(run.id()).run().await.unwrap();
    assert_eq!(
        (&outcome.result, outcome.failed_calls[0].code.as_str()),
        (&json!([null, "ok"]), "AGENT_CANCELLED")
    );
    assert_eq!(
        client.resume(run.id()).retry_failed(true).run().await.unwrap().result,
        json!(["ok", "ok"])
    );
    let reused =
        client.workflow(script(body)).reuse(run.id()).rerun("agent 2").run().await.unwrap();
    assert_eq!(reused.usage.total, 15);
    client.shutdown().await;
}

#[tokio::test]
async fn what_cannot_run_is_an_error_and_what_fails_is_an_outcome() {
    let world = World::new();
    let client = world.client().store("runs").build().unwrap();
    for (workflow, part) in [
        (client.workflow(script("return (")), "<script>:2"),
        (client.workflow(Script::file("missing.js")), "missing.js"),
        (client.workflow(Script::saved("missing")), "missing"),
        (client.workflow(script("")).backend("nobody"), "no backend \"nobody\""),
        (client.workflow(script("")).limits(Limits::new().max_cost(f64::NAN)), "max_cost"),
        (client.workflow(script("")).reuse("../x"), "a run id is"),
    ] {
        let error = workflow.run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert_has(error, &[part]);
    }
    let failed = client
        .workflow(script("log(await agent('a')); throw new Error('no')"))
        .mock(true)
        .run()
        .await
        .unwrap();
    assert_eq!(
        (failed.status, failed.error_code.as_deref(), failed.logs.len()),
        (Status::Failed, Some("SCRIPT_ERROR"), 1)
    );
    assert_has(client.run("a-b").await.unwrap_err(), &[&failed.run_id]);
    assert!(world.project().join("runs/store.db").is_file() && world.agent_log().is_empty());
}

struct Person(bool);

impl CheckpointHandler for Person {
    async fn answer(&self, checkpoint: Checkpoint) -> Option<Value> {
        self.0.then(|| checkpoint.choices[1].as_str().into())
    }
}

impl Approver for Person {
    async fn approves(&self, terms: Terms) -> bool {
        assert_has(terms.details.concat(), &[TEST_AGENT]);
        self.0
    }
}

#[tokio::test]
async fn a_handler_answers_a_checkpoint_or_puts_it_off() {
    let world = World::new();
    let body = "return checkpoint('Which?', { kind: 'select', choices: ['a', 'b'] })";
    let client = |is_there| world.client().checkpoints(Person(is_there)).build().unwrap();
    assert_eq!(client(true).workflow(script(body)).run().await.unwrap().result, "b");

    let paused = client(false).workflow(script(body)).run().await.unwrap();
    assert_eq!(paused.pending_checkpoints[0].checkpoint.kind, CheckpointKind::Select);
    let resume = |answer| client(false).resume(&paused.run_id).answer(0, answer).run();
    assert_has(resume("c").await.unwrap_err(), &["must be one of"]);
    assert_eq!(resume("a").await.unwrap().result, "a");
}

#[tokio::test]
#[ignore = "needs a system that can confine"]
async fn an_approver_decides_on_a_declared_backend() {
    let world = World::new();
    let meta =
        json!({"name": "a", "description": "b", "backends": {"own": {"command": TEST_AGENT}}});
    let script = || {
        Script::text(format!("export const meta = {meta};\nreturn agent('a', {{ model: 'own' }})"))
    };
    let log = world.project().join("log");
    for builder in [world.client(), world.client().approver(Person(false))] {
        assert_eq!(
            builder.build().unwrap().workflow(script()).run().await.unwrap_err().kind(),
            ErrorKind::Denied
        );
    }
    let client = world.client().env("TEST_AGENT_LOG", log).approver(Person(true)).build().unwrap();
    assert_eq!(client.workflow(script()).run().await.unwrap().result, "ok");
    client.shutdown().await;
}

#[tokio::test]
async fn a_call_is_isolated() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let body = "return [await agent('@echo a'), await agent('@once f @echo old', { label: 'b' })]";
    let id = client.workflow(script(body)).run().await.unwrap().run_id;
    let refused = client.isolate(&id).call(1).run().await.unwrap_err();
    assert_eq!(
        (refused.kind(), refused.reason()),
        (ErrorKind::IsolationRefused, Some("no-environment-identity"))
    );

    let report =
        client.isolate(&id).call_on("b", "large").allow_changed_files(true).run().await.unwrap();
    assert_eq!(
        (report.status, &report.result, report.notes.len()),
        (IsolationStatus::Completed, &json!(["a", "ok"]), 1)
    );
    let Comparison { recorded, live, diff, .. } = &report.targets[0];
    assert_eq!(
        (recorded.model.as_str(), live.as_ref().unwrap().model.as_str()),
        ("test", "test/large")
    );
    assert_has(diff.as_ref().unwrap(), &["-old\n+ok\n"]);
    assert_eq!(world.prompts().len(), 3);
    client.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_process_s_run_is_answered_inspected_and_deleted() {
    let world = World::new();
    let started =
        world.start("return agent('@permission', { label: 'asker' })", &["--permissions", "ask"]);
    world.wait_for_prompts(1);
    crate::support::wait_until("it asks", || world.status()["pendingPermissions"][0].is_object());
    let client = world.client().build().unwrap();
    let run = client.run(&world.latest_run()).await.unwrap();
    assert_has(run.delete().await.unwrap_err(), &["is running"]);

    let pending = run.pending_permissions().await.unwrap().remove(0);
    assert_eq!((pending.call_index, pending.request.label.as_str()), (0, "asker"));
    run.answer(&pending.id, Permission::Allow).await.unwrap();
    assert_eq!(started.finish().result(), "yes");
    assert_eq!(run.snapshot().await.unwrap()["calls"], world.status()["calls"]);
    let session = run.session(0).await.unwrap().unwrap();
    assert_eq!(world.received("session/prompt")[0]["params"]["sessionId"], session.id);
    assert_eq!((session.backend.as_str(), session.cwd), ("test", world.project()));

    run.delete().await.unwrap();
    assert!(client.runs(5).await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saved_workflow_is_rehearsed_from_a_folder_in_a_dialect_with_given_answers() {
    let world = World::new();
    world.write("flows/mine.js", format!("{}return agent('a')", crate::support::META));
    let client = world.client().build().unwrap();
    let workflow =
        || client.workflow(Script::saved("mine")).workflows_dir(world.project().join("flows"));
    let outcome =
        workflow().dialect("claude").mock_answers(json!({"*": "given"})).run().await.unwrap();
    assert_eq!((&outcome.result, &outcome.json["dialect"]), (&json!("given"), &json!("claude")));
    assert_eq!(
        workflow().dialect("basic").run().await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_is_validated_with_no_agent_and_no_stored_run() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let valid = client.workflow(script("return agent('a')")).validate().await.unwrap();
    assert_eq!((valid.errors.len(), &valid.json["ok"]), (0, &json!(true)));
    let wrong = client.workflow(script("await agent('a'); misspelt()")).validate().await.unwrap();
    assert_has(&wrong.errors[0], &["misspelt"]);
    assert_eq!((world.prompts().len(), client.runs(1).await.unwrap().len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_resolver_denies_and_says_so() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let reply = client.agent("").ask("@permission").await.unwrap();
    assert_eq!(reply.value, "no");
    assert_has(reply.warnings.concat(), &["Delete the build folder"]);

    let body = "await checkpoint('Go?', { label: 'go' }); return agent('@permission')";
    assert_eq!(client.workflow(script(body)).run().await.unwrap().status, Status::Paused);
    let outcome = client.workflow(script(body)).answer_labelled("go", true).run().await.unwrap();
    assert_eq!((&outcome.result, outcome.is_success()), (&json!("no"), false));
    assert_has(
        &outcome,
        &["completed with failures: 1 call had a permission denied", "--retry-failed"],
    );

    let allowing = world.client().permissions(Permission::Allow).build().unwrap();
    let outcome = allowing.resume(outcome.run_id).retry_failed(true).run().await.unwrap();
    assert_eq!((&outcome.result, outcome.is_success()), (&json!("yes"), true));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_call_is_steered_and_its_transcript_is_read() {
    let world = World::new().with_steering();
    let client = world.client().build().unwrap();
    let run =
        client.workflow(script("return agent('@tool Build\\n@wait go')")).start().await.unwrap();
    world.wait_for_calls("running", 1);
    run.steer(0, "hurry").await.unwrap();
    world.write("go", "");
    run.outcome().await.unwrap();
    assert_has(run.steer(0, "late").await.unwrap_err(), &["it has ended"]);

    let page = run.transcript(0, 0).await.unwrap();
    assert!(page.entries.iter().any(
        |entry| matches!(&entry.kind, TranscriptEntryKind::Tool { title, .. } if title == "Build")
    ));
    assert!(page.entries.iter().any(|entry| entry.text == "steered:\n  hurry"));
    assert_eq!(
        (page.next, run.transcript(0, 1).await.unwrap().entries.len()),
        (None, page.entries.len() - 1)
    );
}
