//! A script's handles and threads: follow-ups, forks and cancels, and their replay and reuse.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{McpClient, World, assert_has, wait_until};
use crate::worktrees;

const COUNT: &str = "{ type: 'object', required: ['n'] }";

fn reusing(world: &World, body: &str) -> Value {
    let earlier = world.latest_run();
    world.forget_prompts();
    world.run_with(body, &["--reuse", &earlier]).completed()
}

#[test]
fn a_follow_up_remembers_its_session_and_has_a_schema_of_its_own() {
    let body = format!(
        r#"const author = agent('walrus\n@echo {{"n": 1}}', {{ schema: {COUNT}, model: 'test/large' }});
        const list = author.queue('@echo [2]', {{ schema: {{ type: 'array' }}, label: 'second' }});
        return [await author, await list, await list.queue('@recall walrus'), JSON.parse(await author.queue('@state')).options]"#
    );
    for (world, reopenings) in [(World::new(), 0), (World::new().with_agent_state(), 3)] {
        let result = world.run(&body).result();
        assert_eq!(result, json!([{"n": 1}, [2], "seen", {"model": "large"}]));
        let count = |method| world.received(method).len();
        assert_eq!([count("session/new"), count("session/resume")], [1, reopenings]);
        assert_eq!(count("session/close"), 1 + reopenings);
        let schemas = world
            .received("session/prompt")
            .into_iter()
            .map(|mut p| p["params"]["_meta"]["outputSchema"]["type"].take());
        assert_eq!(Value::from_iter(schemas), json!(["object", "array", null, null]));
        let second = &world.status()["calls"][1];
        assert_eq!((&second["label"], &second["follows"]), (&json!("second"), &json!(0)));
        // The agent reports its session's running total, so four turns at a cent each cost $0.04.
        assert_eq!(world.status()["tokenUsage"]["cost"], 0.04);
    }
}

#[test]
fn forks_see_their_parent_as_it_stood_and_not_each_other() {
    let world = World::new().with_forks();
    let body = r"const base = agent('walrus');
        const left = base.fork('pelican\n@wait go\n@recall walrus'), right = base.fork('@write go\n@recall pelican');
        const later = base.queue('heron\n@recall pelican');
        return Promise.all([left, right, later, left.queue('@recall heron'), left.queue('@recall pelican'), base.fork('@recall heron')])";
    assert_eq!(
        world.run(body).result(),
        json!(["seen", "unseen", "unseen", "unseen", "seen", "seen"])
    );
    assert_eq!(world.received("session/fork").len(), 3);
}

#[test]
fn a_fork_on_an_agent_that_has_none_says_so() {
    let world = World::new().with_agent_state();
    let reason = world.run("return agent('a').fork('b')").failure("SCRIPT_VALIDATION_ERROR");
    assert_has(reason, &["backend \"test\"", "cannot fork a session"]);
    assert_eq!(world.tasks(), ["a"]);
}

#[test]
fn calls_of_one_thread_share_a_session_in_order() {
    let world = World::new();
    let body = r"const ask = (thread, prompt, more) => agent(prompt, { thread, ...more });
        const child = `export const meta = { name: 'c', description: 'c' }; return agent('@recall walrus', { thread: 'a' })`;
        return Promise.all([
          ask('a', 'walrus', { mode: 'plan' }), ask(7, '@recall walrus'), ask('a', '@recall walrus'),
          ask('a', '@recall walrus', { mode: 'plan' }), workflow(child),
        ])";
    assert_eq!(world.run(body).result(), json!(["ok", "unseen", "seen", "seen", "unseen"]));

    let body =
        "await agent('a', { thread: 't' }); await agent('b', { thread: 't', model: 'test/large' })";
    assert_has(
        world.run(body).failure("SCRIPT_VALIDATION_ERROR"),
        &["option `model`", "thread \"t\""],
    );
}

#[test]
fn a_follow_up_that_is_written_wrongly_is_refused_before_any_prompt() {
    let world = World::new();
    for (call, parts) in [
        (
            "h.queue('x', { model: 'test/large' })",
            &["queue(): option `model` holds for a whole session"][..],
        ),
        ("h.fork(' ')", &["fork(): the prompt is blank"]),
        ("h.queue(h)", &["queue() takes a string", "await missing"]),
        ("agent(5).queue('x')", &["the prompt must be a string"]),
    ] {
        world.forget_prompts();
        let ran = world.run(&format!("const h = agent('first'); await {call}"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), parts);
        assert_eq!(world.tasks(), [""; 0]);
    }
}

#[test]
fn a_cancel_waits_for_the_agent_keeps_the_session_and_is_no_failure() {
    let body = r"const slow = agent('walrus\n@write begun\n@linger sleep 0.2; touch late'), never = slow.queue('@echo no');
        await agent('@wait begun');
        const seen = [await never.cancel(), await slow.cancel(), await agent('@try test -e late')];
        await checkpoint('Go on?');
        return [...seen, await slow, await never, await slow.cancel()]";
    let world = World::new();
    world.run(body).paused("checkpoint_required");
    let result = world.resume(&["--answer", "4=true"]).result();
    assert_eq!(result, json!(["cancelled", "cancelled", "ok", null, null, "idle"]));
    assert_eq!(world.prompts().len(), 3);

    for world in [World::new(), World::new().with_agent_state()] {
        let body = r"const h = agent('walrus\n@write begun\n@wait never'); await agent('@wait begun'); h.cancel(); return h.queue('@recall walrus')";
        assert_eq!(world.run(body).result(), "seen");
    }
}

#[test]
fn a_follow_up_whose_session_is_lost_fails_with_the_reason_and_never_starts_blank() {
    let body = "const h = agent('first'); await h; await checkpoint('Go on?'); return h.queue('second', { retries: 2 })";
    for (world, cause) in
        [(World::new(), "cannot resume"), (World::new().with_agent_state(), "-32002")]
    {
        world.run(body).paused("checkpoint_required");
        let _ = std::fs::remove_dir_all(world.path("agent-state"));
        let outcome = world.resume(&["--answer", "1=true"]).with_failures();
        assert_has(&outcome["failedCalls"][0], &["could not be opened again", cause]);
        assert_eq!((&outcome["result"], world.tasks()), (&Value::Null, vec!["first".to_owned()]));
    }

    let world = World::new();
    let outcome = world.run("return agent('a', { model: 'test/none' }).queue('b')").with_failures();
    assert_has(&outcome["failedCalls"][1], &["its session never opened"]);
    assert!(world.prompts().is_empty());
}

#[test]
fn a_follow_up_that_a_kill_cut_short_is_sent_whole_in_its_own_session() {
    let world = World::new().with_agent_state();
    let run = world.start(
        r"const h = agent('walrus'); return [await h, await h.queue('@wait go\n@recall walrus')]",
        &[],
    );
    world.wait_for_prompts(2);
    run.signal(Signal::KILL);
    run.finish();
    wait_until("its agent has gone", || world.living_agents() == 0);
    world.write("go", "");
    assert_eq!(world.resume(&[]).result(), json!(["ok", "seen"]));
    assert_eq!((world.received("session/new").len(), world.prompts().len()), (1, 3));
    assert_has(&world.prompts()[2], &["@recall walrus", "been cut off"]);
}

#[test]
fn reuse_serves_a_whole_conversation_and_a_new_turn_goes_on_in_its_session() {
    let world = World::new().with_forks();
    let start =
        "const h = agent('walrus'); const all = [h, h.fork('@recall walrus'), h.queue('pelican')];";
    world.run(&format!("{start} return Promise.all(all)")).completed();
    assert_eq!(
        reusing(&world, &format!("{start} return Promise.all(all)"))["result"],
        json!(["ok", "seen", "ok"])
    );
    assert!(world.agent_log().is_empty());

    let outcome = reusing(
        &world,
        &format!("{start} await Promise.all(all); return h.queue('@recall pelican')"),
    );
    assert_eq!(
        (&outcome["result"], world.tasks()),
        (&json!("seen"), vec!["@recall pelican".to_owned()])
    );
    assert_eq!(world.received("session/resume").len(), 1);
}

#[test]
fn an_edited_follow_up_never_sees_the_turn_that_it_replaces() {
    let world = World::new().with_agent_state();
    let body = |second: &str| {
        format!(
            r"const h = agent('walrus\n@echo one'); await h; return [await h.queue('{second}'), await h.queue('@recall walrus')]"
        )
    };
    world.run(&body("pelican")).completed();
    let outcome = reusing(&world, &body("@recall pelican"));
    assert_eq!(outcome["result"], json!(["unseen", "seen"]));
    assert_has(&outcome["warnings"], &["got a new session"]);
    assert_has(&world.prompts()[0], &["> walrus", "You answered:\n> one"]);
    assert_eq!(world.prompts().len(), 3);

    let changed = body("@recall pelican").replace("walrus\\n", "heron\\n");
    assert_eq!(reusing(&world, &changed)["result"], json!(["unseen", "unseen"]));
}

#[test]
fn a_failed_follow_up_is_tried_again_in_its_own_session() {
    let world = World::new().with_agent_state();
    let body = r"const h = agent('walrus'); await h; return h.queue('@once failed @fail -32603\n@recall walrus')";
    assert_eq!(world.run(body).partial_result(), Value::Null);
    assert_eq!(world.resume(&["--retry-failed"]).result(), "seen");
    assert_eq!(world.received("session/new").len(), 1);
}

#[test]
fn a_comparison_retells_the_conversation_and_leaves_its_session_alone() {
    let world = World::new().with_agent_state();
    world.run("const h = agent('walrus'); await h; return h.queue('@recall walrus', { label: 'ask' })").completed();
    world.forget_prompts();
    let report = world
        .on_latest("isolate", &["--call", "ask", "--model", "test/large", "--allow-changed-files"]);
    assert_eq!(report.code, Some(0), "{}", report.stderr);
    assert_eq!((world.received("session/resume").len(), world.prompts().len()), (0, 2));
    assert!(!report.stdout.contains("unseen"), "{}", report.stdout);
}

#[test]
fn a_mock_run_and_a_validation_take_every_turn_with_no_agent() {
    let world = World::new();
    let body = "const h = agent('a', { label: 'one' });
        return [await h.queue('b', { label: 'two' }), await h.fork('c', { schema: { type: 'integer', const: 3 } }), await h.cancel()]";
    assert_eq!(
        world.run_with(body, &["--mock"]).result(),
        json!(["[dry-run] mock output for two", 3, "idle"])
    );
    let report = world.cli(&["validate", "test.js", "--json"]).json();
    assert_eq!(report["dryRun"]["agentCalls"].as_array().unwrap().len(), 3, "{report}");
    assert!(world.prompts().is_empty());
}

#[test]
fn the_turns_of_a_session_add_to_one_worktree() {
    let (world, repository) = worktrees::project();
    let world = world.with_forks();
    let body = "const h = agent('read', { isolation: 'worktree' });
        return Promise.all([h.queue('@write one'), h.fork('@write two'), h.fork('@write three'), h.queue('@try test -e one')])";
    assert_eq!(world.run(body).result()[3], "ok");
    let trees = worktrees::listed(&world);
    assert_eq!(trees.as_array().unwrap().len(), 1, "{trees}");
    for name in ["one", "two", "three"] {
        assert!(worktrees::file_on(&repository, &trees[0], name).is_some(), "{name}");
    }
}

#[test]
fn two_hundred_idle_handles_hold_no_session_and_no_more_processes_than_the_concurrency() {
    let world = World::new().with_agent_state();
    let body = "const all = Array.from({ length: 200 }, (_, n) => agent(`number ${n}.`));
        await Promise.all(all); await agent('@wait go'); return all[0].queue('@recall number 0.')";
    let run = world.start(body, &["--concurrency", "4"]);
    world.wait_for_prompts(201);
    wait_until("all have closed", || world.received("session/close").len() == 200);
    assert!(world.living_agents() <= 4, "{}", world.living_agents());
    world.write("go", "");
    assert_eq!(run.finish().result(), "seen");
}

#[test]
fn a_repl_forks_and_takes_a_schema_for_each_turn() {
    let world = World::new().with_forks();
    let mut server = McpClient::connect(&world);
    server.value(&format!(r#"const h = agent('walrus\n@echo {{"n": 1}}', {{ schema: {COUNT} }}), text = {{ schema: null }}"#));
    let turns = r#"await Promise.all([h.queue('@echo {"n": 2}'), h.queue('@echo [3]', { schema: { type: 'array' } })])"#;
    assert_eq!(server.json(turns), json!([{"n": 2}, [3]]));
    server.value(r"const left = h.fork('pelican\n@recall walrus', text), right = h.fork('@recall pelican', text)");
    assert_eq!(server.json("[await left, await right]"), json!(["seen", "unseen"]));
    drop(server);

    let later =
        "[await left.queue('@recall pelican', text), await h.queue('@recall pelican', text)]";
    assert_eq!(McpClient::connect(&world).json(later), json!(["seen", "unseen"]));
}

#[test]
#[ignore = "a load test"]
fn two_hundred_idle_handles_of_a_repl_hold_no_process() {
    let world = World::new().with_agent_state();
    let mut server = McpClient::connect(&world);
    server.value("const all = Array.from({ length: 200 }, (_, n) => agent(`number ${n}.`)); await Promise.all(all); 0");
    wait_until("no agent is left", || world.living_agents() == 0);
    assert_eq!(server.value("await all[0].queue('@recall number 0.')"), "seen");
}

#[test]
fn a_run_that_began_when_thread_was_ignored_still_resumes() {
    let world = World::new();
    let body = "const both = [await agent('a', { ______: 't' }), await agent('b', { ______: 't' })]; await checkpoint('Go on?'); return both";
    world.run(body).paused("checkpoint_required");
    world.sql("UPDATE admissions SET script = replace(script, '______', 'thread')");
    assert_eq!(world.resume(&["--answer", "2=true"]).result(), json!(["ok", "ok"]));
    assert_eq!(world.prompts().len(), 2);
}

#[test]
fn an_edited_follow_up_starts_from_the_files_that_the_turn_before_it_left() {
    let (world, repository) = worktrees::project();
    let body = |second: &str| {
        format!(
            "const h = agent('@write first', {{ isolation: 'worktree' }}); await h; return h.queue('{second}')"
        )
    };
    world.run(&body("@write replaced")).completed();
    assert_has(
        &reusing(&world, &body(r"@write second\n@try ls first replaced"))["result"],
        &["first", "refused"],
    );
    let files = |tree| {
        ["first", "replaced", "second"]
            .map(|name| worktrees::file_on(&repository, tree, name).is_some())
    };
    let trees = worktrees::listed(&world);
    let mut all: Vec<_> = trees.as_array().unwrap().iter().map(files).collect();
    all.sort();
    assert_eq!(all, [[true, false, true], [true, true, false]]);
}

#[test]
fn a_fork_that_waits_for_its_worktree_can_be_cancelled() {
    let world = worktrees::project().0.with_forks();
    let body = r"const h = agent('a', { isolation: 'worktree' }); await h;
        const busy = h.fork(`@write ${cwd}/begun\n@wait never`); await agent('@wait begun');
        const waiting = h.fork('b'); await agent('c');
        return [await waiting.cancel(), await busy.cancel()]";
    assert_eq!(world.run(body).result(), json!(["cancelled", "cancelled"]));
}

#[test]
fn a_follow_up_that_was_denied_is_asked_again_though_its_agent_calls_it_complete() {
    let offers = json!({"agentCapabilities": {"loadSession": true}, "_meta": {"loadedTurn": {"supported": true}}});
    let world =
        World::new().with_agent_state().offering(offers).env("TEST_AGENT_LOADED_TURN", "completed");
    assert_eq!(world.run("return agent('a').queue('@permission')").partial_result(), "no");
    assert_eq!(world.resume(&["--retry-failed", "--permissions", "allow"]).result(), "yes");
}

#[test]
fn a_session_that_never_got_its_first_prompt_takes_no_follow_up() {
    let world = World::new().with_agent_state();
    let body = "const ready = agent('@wait go'); await Promise.race([ready, new Promise((go) => setTimeout(go, 2000))]);
        const h = agent('first', { timeoutMs: 500 }); await h; await checkpoint('Go on?'); return h.queue('second')";
    let run = world.start(body, &[]);
    world.wait_for_prompts(1);
    // Lock the store, so that the call times out while its session's id waits to be stored.
    let other = rusqlite::Connection::open(world.database()).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    wait_until("the session has closed", || !world.received("session/close").is_empty());
    drop(other);
    world.write("go", "");
    run.finish().paused("checkpoint_required");
    let outcome = world.resume(&["--answer", "2=true"]).with_failures();
    assert_has(&outcome["failedCalls"][1], &["its session never opened"]);
    assert_eq!(world.tasks(), ["@wait go"]);
}

#[test]
fn what_follows_a_turn_that_the_script_cancels_again_is_reused() {
    let world = World::new().with_agent_state();
    let body = "const h = agent('first'); await h; const extra = h.queue('unwanted'); if (args) await extra; else extra.cancel(); return h.queue('@recall unwanted')";
    assert_eq!(world.run(body).completed()["failedCalls"], json!([]));
    assert_eq!((&reusing(&world, body)["result"], world.prompts().len()), (&json!("unseen"), 0));
    let awaited = world.run_with(body, &["--args", "1", "--reuse", &world.latest_run()]);
    assert_eq!(awaited.result(), "seen");
}

#[test]
fn a_follow_up_has_the_earlier_work_though_its_branch_was_pruned() {
    let world = worktrees::project().0;
    let body = "const h = agent('@write first', { isolation: 'worktree' }); await h; await checkpoint('Go on?'); return h.queue('@try test -e first')";
    world.run(body).paused("checkpoint_required");
    assert_eq!(world.cli(&["worktrees", "prune", "--force", &world.latest_run()]).code, Some(0));
    assert_eq!(world.resume(&["--answer", "1=true"]).result(), "ok");
}

#[test]
fn a_follow_up_that_is_never_awaited_is_a_failure() {
    let outcome = World::new().run("const h = agent('a'); h.queue('b'); return h").with_failures();
    assert_has(&outcome["failures"]["summary"], &["did not wait"]);
}
