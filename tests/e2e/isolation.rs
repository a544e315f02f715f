//! `agentprism isolate`: some calls run live, and the rest are held fixed.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, World, assert_has};
use crate::worktrees::project;

/// A call that answers "old" the first time, and "ok" after that. Its marker file ends in `.log`,
/// which Git ignores here.
const CHANGING: &str =
    "const changing = (label) => agent(`@once ${label}.log @echo old`, { label });\n";

struct Baseline {
    world: World,
    id: String,
}

impl Baseline {
    fn of(body: &str) -> Self {
        Self::in_world(project().0, body, &[])
    }

    fn in_world(world: World, body: &str, flags: &[&str]) -> Self {
        let id = world.run_with(&format!("{CHANGING}{body}"), flags).json()["runId"]
            .as_str()
            .unwrap()
            .to_owned();
        world.forget_prompts();
        Self { world, id }
    }

    fn isolate(&self, flags: &[&str]) -> Ran {
        self.world.cli(&[&["isolate", &self.id, "--json"], flags].concat())
    }

    /// Asserts that `isolate` is refused for this reason and starts nothing. Returns its stderr.
    #[track_caller]
    fn refuses(&self, flags: &[&str], reason: &str) -> String {
        let (runs, ran) = (self.world.cli(&["runs", "--json"]).stdout, self.isolate(flags));
        assert_eq!((ran.code, &ran.json()["reason"]), (Some(3), &json!(reason)), "{ran:?}");
        assert_eq!(
            (self.world.agent_log(), self.world.cli(&["runs", "--json"]).stdout),
            (vec![], runs)
        );
        assert_eq!(ran.stderr.matches(reason).count(), 1, "{}", ran.stderr);
        ran.stderr
    }

    #[track_caller]
    fn completes(&self, flags: &[&str]) -> Value {
        self.isolate(flags).completed()
    }
}

#[test]
fn one_call_of_ten_is_sent_and_the_report_is_right() {
    let baseline = Baseline::of(
        "return parallel([...Array(10).keys()].map((n) => () =>
            agent(`@echo same ${n}\\n@once ${n}.log @sleep 300\\n@once ${n}b.log @echo \\x1b[2J old`, { label: `c${n}`, model: 'small' })))",
    );
    let (world, mut report) =
        (&baseline.world, baseline.completes(&["--call", "c4", "--model", "codex/large"]));
    assert_eq!(world.prompts().len(), 1);
    assert_has(&world.prompts()[0], &["Task label: c4", "same 4"]);
    assert_has(json!(world.received("session/set_config_option")), &["large"]);

    let target = &mut report["targets"][0];
    assert!(target["recorded"]["durationMs"].take().as_u64().unwrap() >= 300);
    assert!(target["live"]["durationMs"].take().as_u64().unwrap() > 0);
    let usage = json!({"input": 10, "output": 5, "total": 15, "cost": 0.01, "cacheRead": 0, "cacheWrite": 0});
    let side = |model, result| json!({"model": model, "result": result, "usage": usage, "durationMs": null});
    let diff = "--- old\n+++ new\n@@ -1 +1 @@\n-same 4\x1b[2J old\n+same 4\n";
    let (recorded, live) = (side("test/small", "same 4\x1b[2J old"), side("codex/large", "same 4"));
    assert_eq!(
        *target,
        json!({"recordedIndex": 4, "label": "c4", "recorded": recorded, "live": live, "diff": diff})
    );
    for (n, call) in report["calls"].as_array().unwrap().iter().enumerate() {
        let mode = if n == 4 { "live-target" } else { "served" };
        assert_eq!(
            *call,
            json!({"liveIndex": n, "recordedIndex": n, "kind": "agent", "label": format!("c{n}"), "mode": mode, "hashMatched": true})
        );
    }
    assert_eq!(
        (&report["result"][4], &report["result"][9]),
        (&json!("same 4"), &json!("same 9\x1b[2J old"))
    );
    assert_eq!(
        (&world.status()["tokenUsage"]["total"], &report["baselineRunId"]),
        (&json!(15), &json!(baseline.id))
    );

    // The report can still be read after the baseline run is deleted.
    world.sql(&format!("PRAGMA foreign_keys = ON; DELETE FROM runs WHERE id = '{}'", baseline.id));
    let shown = world.on_latest("isolate", &["--report"]).stdout;
    assert_has(
        &shown,
        &[
            "call 4: c4",
            "codex/large",
            "15 (10 in, 5 out)",
            "$0.01",
            "+same 4\n",
            "completed, with 9 calls held fixed",
        ],
    );
    assert!(
        shown.lines().any(|line| line.contains("old") && line.matches("same 4").count() == 2)
            && !shown.contains('\x1b')
    );
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn order_timers_failures_answers_tools_children_and_budget_are_held_fixed() {
    let (world, _) = project();
    world.write(".git/child.js", format!("{}return agent('@echo child')", crate::support::META));
    let body = "const order = [];
        const note = (promise) => promise.then((value) => order.push(value));
        await Promise.all([note(agent('@once slow.log @wait fast.log\\n@sleep 200\\n@echo slow', { label: 'slow' })), note(agent('@write fast.log\\n@echo fast'))]);
        return [order, await Promise.race([sleep(10).then(() => 'timer'), agent('@wait never')]),
            await Promise.race([changing('t'), sleep(3600000)]), await agent('@fail -32603'), await agent('a', { mode: 'none' }).catch((e) => e.code),
            await checkpoint('Go?', { default: true }), await tool('workspace.read', { path: 'note.log' }),
            await workflow({ scriptPath: '.git/child.js' }), budget.spent()]";
    world.write("note.log", "before");
    let baseline = Baseline::in_world(world, body, &[]);
    let mut expected = baseline.world.on_latest("result", &[]).json();
    baseline.world.write("note.log", "after");
    baseline.world.write(".git/child.js", "broken");

    let report = baseline.completes(&["--call", "slow", "--call", "t"]);
    assert_eq!((&expected[0], &expected[2]), (&json!(["fast", "slow"]), &json!("old")));
    expected[2] = json!("ok");
    assert_eq!((&report["result"], baseline.world.prompts().len()), (&expected, 2));
    assert_eq!(report["targets"][0]["diff"], "");
}

#[test]
fn a_later_call_whose_prompt_has_changed_keeps_its_answer_if_it_is_plain_which_it_is() {
    let baseline = Baseline::of(
        "const each = await pipeline(['a', 'b'], changing, (said, item) => agent(`@echo saw ${said}`, { label: `judge ${item}` }));
         const all = await agent(`@echo ${await changing('c')}`);
         return [each, all]",
    );
    let report = baseline.completes(&["--call", "b", "--call", "c"]);
    assert_eq!(
        (&report["result"], baseline.world.prompts().len()),
        (&json!([["saw old", "saw old"], "old"]), 2)
    );
    let changed =
        report["calls"].as_array().unwrap().iter().filter(|call| call["hashMatched"] == false);
    assert_eq!(changed.map(|call| &call["label"]).collect::<Vec<_>>(), ["judge b", "agent 6"]);
    assert_has(
        baseline.world.on_latest("isolate", &["--report"]).stdout,
        &["what they ask has changed: judge b, agent 6"],
    );
}

#[test]
fn a_changed_call_or_a_timer_is_not_taken_for_its_neighbour() {
    let baseline = Baseline::of(
        "const said = await changing('t'), ask = (prompt, label) => agent(prompt, { label });
         if (said === 'old') await sleep(1);
         const raced = await Promise.race([sleep(3600000).then(() => 'late'), agent('@echo fast')]);
         return [raced, await ask(`@echo ${said}`, 'x'), await ask('@echo ok', 'y')]",
    );
    assert_eq!(baseline.completes(&["--call", "t"])["result"], json!(["fast", "old", "ok"]));
}

#[test]
fn the_report_names_the_model_that_stood_in() {
    let baseline = Baseline::in_world(
        project().0,
        "await agent('a', { model: 'opus' })",
        &["--dialect", "claude"],
    );
    let target = baseline.completes(&["--call", "0", "--model", "small"])["targets"][0].take();
    assert_eq!([&target["recorded"]["model"], &target["live"]["model"]], ["test", "test/small"]);
    assert_eq!(
        baseline.isolate(&["--call", "0", "--model", "opus"]).json()["status"],
        "target-failed"
    );
}

#[test]
fn a_script_that_leaves_its_path_is_stopped_before_it_spends_more() {
    let new = "const said = await changing('t'), isNew = said !== 'old';\n";
    let child = format!(
        "if (isNew) await workflow({})",
        json!(format!("{}return 1", crate::support::META))
    );
    for (body, second, kind) in [
        ("if (isNew) await agent('more').catch(() => {})", None, "unrecorded-call"),
        ("const late = agent('@wait never'); if (isNew) await late", None, "unrecorded-call"),
        ("for (const n of [1, 2]) await agent(n + said)", None, "ambiguous-path"),
        ("for (let n = 0; n <= isNew; n++) await agent('again')", None, "identity-reexecuted"),
        ("if (isNew) await changing('t')", None, "target-site-reexecuted"),
        ("await agent(said)", Some("1"), "dependent-or-drifted-target"),
        ("await agent('a', { label: said })", Some("1"), "target-inputs-drift"),
        ("if (!isNew) await agent('a')", Some("1"), "target-unsettled"),
        (&child, None, "nested-workflow-call"),
    ] {
        let baseline = Baseline::of(&format!("{new}{body}"));
        let flags: Vec<_> =
            ["t"].into_iter().chain(second).flat_map(|call| ["--call", call]).collect();
        let ran = baseline.isolate(&flags);
        let report = ran.json();
        assert_eq!(
            (ran.code, &report["status"], &report["divergence"]["kind"]),
            (Some(1), &json!("diverged"), &json!(kind)),
            "{ran:?}"
        );
        assert_eq!(
            (baseline.world.prompts().len(), &report["targets"][0]["live"]["result"]),
            (1, &json!("ok")),
            "{kind}"
        );
    }
}

#[test]
fn a_target_that_fails_or_a_script_that_throws_is_reported() {
    let baseline =
        Baseline::of("if (await changing('t') === 'ok') throw new Error('I wanted the old one')");
    let report = baseline.isolate(&["--call", "0", "--model", "enormous"]).json();
    assert_eq!((&report["status"], baseline.world.prompts().len()), (&json!("target-failed"), 0));
    assert_has(&report["targets"][0]["live"]["error"], &["small"]);

    let report = baseline.isolate(&["--call", "0"]).json();
    assert_eq!(
        (&report["status"], &report["targets"][0]["live"]["result"]),
        (&json!("failed"), &json!("ok"))
    );
    assert_has(&report["error"], &["I wanted the old one"]);
}

#[test]
fn an_isolation_is_never_resumed_reused_or_isolated() {
    let baseline = Baseline::of("await changing('t')");
    let id = baseline.completes(&["--call", "t"])["isolationRunId"].as_str().unwrap().to_owned();
    let isolation = Baseline { id, ..baseline };
    let world = &isolation.world;
    world.forget_prompts();
    assert_has(world.resume(&["--retry-failed"]).usage_error(), &["it is an isolation"]);
    assert_has(world.run_with("", &["--reuse", &isolation.id]).usage_error(), &["is an isolation"]);
    isolation.refuses(&["--call", "t"], "isolation-artifact");
}

#[test]
fn a_target_that_cannot_be_compared_is_refused_with_no_agent_called() {
    let baseline = Baseline::of(
        "await parallel(['twin', 'twin', '0', 'review', '70'].map((label) => () => agent('a', { label })));
         await checkpoint('Go?', { default: true });
         await agent('a', { label: 'tree', isolation: 'worktree' });
         await agent('a', { label: 'tools', hostTools: ['workspace'] }).catch(() => {});
         agent('@wait never', { label: 'left' });",
    );
    for (flags, reason, part) in [
        (&[][..], "no-targets", "8 agent calls: 0 \"twin\", 1"),
        (&["--call", "99"], "call-not-found", "3 \"review\""),
        (&["--call", "reveiw"], "label-not-found", "Did you mean \"review\"?"),
        (&["--call", "twin"], "label-ambiguous", "index: 0, 1"),
        (&["--call", "0"], "label-ambiguous", "'#0' for the first, or '#2'"),
        (&["--call", "5"], "not-agent-call", "Go?"),
        (&["--call", "tree"], "worktree-target", "call 6"),
        (&["--call", "tools"], "host-tools-target", "call 7"),
        (&["--call", "left"], "not-runner-call", "call 8"),
        (&["--call", "70", "--call", "#4"], "duplicate-target", "call 4"),
        (&["--call", "3", "--model", "codx/a"], "invalid-model", "Did you mean"),
        (&["--call", "3", "--model", " "], "invalid-model", "blank"),
    ] {
        assert_has(baseline.refuses(flags, reason), &[part]);
    }
    assert_has(
        baseline.world.cli(&["isolate", &baseline.id, "--report"]).usage_error(),
        &["is no isolation"],
    );

    let Baseline { world, id } = Baseline::of("await agent('a')");
    Baseline::in_world(world, "await agent('a')", &["--reuse", &id])
        .refuses(&["--call", "0"], "journal-replay-target");
}

#[test]
fn a_baseline_that_cannot_be_held_fixed_is_refused_with_no_agent_called() {
    let (call, two) = (&["--call", "0"], "await agent('a'); await agent('b').catch(() => {})");
    let with = |body, flags: &[&str]| Baseline::in_world(project().0, body, flags);
    Baseline { id: "a-b".into(), ..Baseline::of(two) }.refuses(call, "not-found");
    with("await agent('a'); throw 1", &[]).refuses(call, "not-completed");
    with(two, &["--mock"]).refuses(call, "mock-recording");
    with(two, &["--max-agents", "1"]).refuses(call, "agent-limit-boundary");
    Baseline::in_world(World::new(), two, &[]).refuses(call, "no-environment-identity");
    for damage in ["DELETE FROM journal WHERE seq = 0", "DELETE FROM call_inputs WHERE call = 1"] {
        let baseline = Baseline::of(two);
        baseline.world.sql(damage);
        baseline.refuses(call, "corrupt-structure");
    }

    let (world, _) = project();
    let folder = world.write("sub/file.log", "").with_file_name("");
    let baseline = Baseline::in_world(world, two, &["--cwd", "sub"]);
    baseline.world.write("kept.txt", "edited");
    assert_has(
        baseline.refuses(call, "environment-mismatch"),
        &["uncommitted changes", "--allow-changed-files"],
    );
    assert_has(
        &baseline.completes(&["--call", "0", "--allow-changed-files"])["notes"],
        &["uncommitted changes"],
    );
    baseline.world.forget_prompts();
    fs::remove_dir_all(folder).unwrap();
    baseline.refuses(call, "no-execution-cwd");
}
