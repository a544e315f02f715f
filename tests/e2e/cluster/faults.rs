//! Each part of a cluster fails in turn, at a chosen moment.

use rustix::process::Signal;
use serde_json::json;

use super::{release, until_placed, wait_for, warnings};
use crate::support::{Cluster, Worker, assert_has, wait_until};

const IMPATIENT: &str = "timeout_ms = 5000";

/// A call that edits, and then waits for `go`.
fn editing(cluster: &Cluster) -> String {
    format!(
        "agent({:?})",
        format!("@tool Edit\n@sh echo step >> steps\n{}\n@env HOME", wait_for(cluster, "go"))
    )
}

fn until_outcome_is_pushed(cluster: &Cluster) {
    wait_until("the outcome is on the remote", || cluster.refs().contains("/outcomes/"));
}

#[test]
#[ignore = "needs Temporal"]
fn a_turn_goes_on_without_its_owner_and_a_resume_takes_it_up_where_it_is() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let spend = json!({"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 0.004, "currency": "USD"}});
    let prompt = format!("@update {spend}\n@tool Before\n@permission\n@sh echo step >> steps");
    let run = cluster.start_remote(&format!("return agent({prompt:?})"), &["--permissions", "ask"]);
    until_placed(&cluster, 0);
    wait_until("it asks, and has spent", || {
        let status = cluster.status();
        status["pendingPermissions"][0].is_object() && status["tokenUsage"]["cost"] == 0.004
    });
    drop(run);

    let outcome = cluster.resume(&["--permissions", "allow"]).completed();
    assert_eq!((&outcome["result"], &outcome["tokenUsage"]["cost"]), (&json!("yes"), &json!(0.01)));
    assert_eq!((cluster.prompts().len(), cluster.read("steps")), (1, "step\n".to_owned()));
}

#[test]
#[ignore = "needs Temporal"]
fn an_outcome_is_found_on_the_remote_once_its_worker_is_gone_and_temporal_has_forgotten_it() {
    let mut cluster = Cluster::new();
    let mut worker = cluster.worker("alpha");
    let run = cluster.start_remote(&format!("return {}", editing(&cluster)), &[]);
    cluster.wait_for_prompts(1);
    drop(run);
    release(&cluster, "go");
    until_outcome_is_pushed(&cluster);
    worker.kill();
    cluster.make_server_forget();
    assert_has(cluster.run_with("", &["--reuse", "last"]).usage_error(), &["has turns on workers"]);

    assert_eq!(cluster.resume(&[]).result(), json!(worker.world.home()));
    assert_eq!((cluster.prompts().len(), cluster.read("steps")), (1, "step\n".to_owned()));
}

#[test]
#[ignore = "needs Temporal"]
fn stopping_a_run_whose_owner_was_killed_stops_its_agents() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let run = cluster.start_remote("await agent('@wait never')", &[]);
    cluster.wait_for_prompts(1);
    drop(run);
    assert_eq!(cluster.on_latest("stop", &[]).code, Some(0));
    until_outcome_is_pushed(&cluster);
    assert_eq!(cluster.received("session/cancel").len(), 1);
    assert_eq!(cluster.on_latest("prune", &[]).code, Some(0));
    assert_eq!(cluster.refs(), "");
}

#[test]
#[ignore = "needs Temporal"]
fn a_server_that_is_away_for_long_pauses_the_run_and_its_worker_stops_and_keeps_the_work() {
    let mut cluster = Cluster::with(IMPATIENT);
    let worker = cluster.worker("alpha");
    let run = cluster.start_remote(&format!("return {}", editing(&cluster)), &[]);
    until_placed(&cluster, 0);
    cluster.kill_server();
    assert_has(
        &run.finish().paused("cluster")["detail"],
        &["cannot reach Temporal", &cluster.address],
    );
    until_outcome_is_pushed(&cluster);
    assert_eq!(cluster.received("session/cancel").len(), 1);

    release(&cluster, "go");
    let resumed = cluster.spawn(&["resume", "last", "--json", "--auto-resume"]);
    cluster.start_server();
    assert_eq!(resumed.finish().result(), json!(worker.world.home()));
    assert_eq!(cluster.read("steps"), "step\nstep\n");
}

#[test]
#[ignore = "needs Temporal"]
fn the_turn_of_a_frozen_worker_goes_to_another_and_its_late_outcome_is_dropped() {
    let cluster = Cluster::with(IMPATIENT);
    let frozen = cluster.worker("alpha");
    let body = format!(
        "const first = agent('walrus'); await first; return [await first.queue({}), await first.queue('@recall walrus'), await checkpoint('Done?')]",
        editing(&cluster).trim_start_matches("agent(").trim_end_matches(')')
    );
    let run = cluster.start_remote(&body, &[]);
    cluster.wait_for_prompts(2);
    let other = cluster.worker("beta");
    frozen.signal(Signal::STOP);
    release(&cluster, "go");
    assert_has(warnings(&run.finish().paused("checkpoint_required")), &["worker alpha was lost"]);

    frozen.signal(Signal::CONT);
    wait_until("it has learnt that it is late", || frozen.log().contains("had given it up"));
    assert_eq!(
        cluster.resume(&["--answer", "3=true"]).result(),
        json!([other.world.home(), "seen", true])
    );
    assert_eq!(cluster.read("steps"), "step\n");
}

#[test]
#[ignore = "needs Temporal"]
fn a_worker_that_is_terminated_finishes_its_turn_takes_no_more_and_leaves_no_folder() {
    let cluster = Cluster::new();
    let mut leaving = cluster.worker("alpha");
    let body = format!(
        "const first = {}; return [await first, await agent('@env HOME')]",
        editing(&cluster)
    );
    let run = cluster.start_remote(&body, &[]);
    until_placed(&cluster, 0);
    assert_ne!(leaving.folders(), "");
    leaving.signal(Signal::TERM);
    wait_until("it drains", || leaving.log().contains("draining: 1 turn"));
    let other = cluster.worker("beta");
    release(&cluster, "go");

    assert_eq!(run.finish().result(), json!([leaving.world.home(), other.world.home()]));
    assert_eq!(
        (leaving.exit_code(), leaving.folders(), cluster.prompts().len()),
        (Some(0), String::new(), 2)
    );
}

#[test]
#[ignore = "needs Temporal"]
fn a_second_signal_hands_a_turns_edits_to_another_worker() {
    let cluster = Cluster::new();
    let mut leaving = cluster.worker("alpha");
    let run = cluster.start_remote(&format!("return {}", editing(&cluster)), &[]);
    until_placed(&cluster, 0);
    wait_until("it has edited", || !leaving.world.sh("find ~ -name steps -size +0").is_empty());
    let other = cluster.worker("beta");
    leaving.signal(Signal::TERM);
    wait_until("it drains", || leaving.log().contains("draining"));
    leaving.signal(Signal::TERM);
    assert_eq!(leaving.exit_code(), Some(0));
    release(&cluster, "go");

    assert_eq!(run.finish().result(), json!(other.world.home()));
    assert_has(&cluster.prompts()[1], &["Another agent began this task"]);
    assert_eq!(cluster.read("steps"), "step\nstep\n");
}

#[test]
#[ignore = "needs Temporal"]
fn a_refused_push_pauses_the_run_or_keeps_a_worker_from_starting_and_loses_no_work() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("alpha");
    let refuse = |refs: &str| {
        cluster.hook("pre-receive", &format!("if grep -q {refs}; then echo Not today; exit 1; fi"))
    };
    release(&cluster, "go");

    refuse("refs/");
    assert_has(
        cluster.machine().cli(&["worker", "--backend", "test"]).usage_error(),
        &["cannot push to", "Not today"],
    );
    let paused = cluster.remote(&format!("await {}", editing(&cluster))).paused("cluster");
    assert_has(&paused["detail"], &["cannot push to", "remote.git", "Not today"]);
    refuse("/outcomes/");
    for _ in 0..2 {
        assert_has(
            &cluster.resume(&[]).paused("cluster")["detail"],
            &["worker alpha keeps the outcome", "Not today"],
        );
    }
    worker.kill();
    refuse("nothing");
    assert_has(
        &cluster.resume(&[]).paused("cluster")["detail"],
        &["worker alpha has the outcome", "Start it again"],
    );
    worker.start_again();
    cluster.resume(&[]).completed();
    assert_eq!((cluster.prompts().len(), cluster.read("steps")), (1, "step\n".to_owned()));
}

#[test]
#[ignore = "needs Temporal"]
fn with_no_worker_for_a_backend_or_only_one_of_another_version_a_run_says_so() {
    let cluster = Cluster::with(IMPATIENT);
    let body = "return [await agent('@echo a'), await agent('@echo b', { model: 'pi' })]";
    assert_has(
        cluster.remote(body).usage_error(),
        &["the cluster has no worker", "agentprism worker --backend"],
    );

    let (machine, ours) = (cluster.machine(), env!("CARGO_PKG_VERSION"));
    let other = ours.replace(|it: char| it.is_ascii_digit(), "9");
    let older = machine.with_binary_changed(
        &format!("agentprism-cluster/{ours}"),
        &format!("agentprism-cluster/{other}"),
    );
    let _older = Worker::start("older", older, &["--backend", "pi"]);
    let mismatch = format!("older: it is version {other}, and this is {ours}");
    assert_has(cluster.remote(body).usage_error(), &[&mismatch]);

    let _alpha = cluster.worker("alpha");
    assert_has(
        cluster.remote(body).paused("cluster")["detail"].as_str().unwrap(),
        &["no worker serves backend \"pi\"", &mismatch],
    );
    assert_has(cluster.cli(&["doctor"]).stdout, &[&mismatch]);
    let _beta = Worker::start("beta", cluster.machine(), &["--backend", "pi"]);
    assert_eq!((cluster.resume(&[]).result(), cluster.prompts().len()), (json!(["a", "b"]), 2));
}

#[test]
#[ignore = "needs Temporal"]
fn the_turns_of_a_killed_owner_stop_with_their_run_though_the_next_owner_never_took_them_up() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let run =
        cluster.start_remote("await parallel([1, 2].map(() => () => agent('@wait never')))", &[]);
    cluster.wait_for_prompts(2);
    drop(run);
    let resumed = cluster.spawn(&["resume", "last", "--json", "--concurrency", "1"]);
    wait_until("it runs again", || cluster.status()["status"] == "running");
    cluster.on_latest("stop", &[]);
    assert_eq!(resumed.finish().json()["status"], "aborted");
    wait_until("both agents are stopped", || cluster.received("session/cancel").len() == 2);
}

#[test]
#[ignore = "needs Temporal"]
fn an_outcome_is_applied_to_a_worktree_that_was_deleted_while_its_owner_was_dead() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let prompt = format!("@sh echo step >> steps\n{}", wait_for(&cluster, "go"));
    let body = format!(
        "const tree = await worktree(); await agent({prompt:?}, {{ worktree: tree }}); return tree.diff()"
    );
    let run = cluster.start_remote(&body, &[]);
    cluster.wait_for_prompts(1);
    drop(run);
    cluster.sh("rm -r ~/.local/share/agentprism/worktrees/*");
    release(&cluster, "go");
    assert_has(cluster.resume(&[]).result(), &["+step"]);
    assert_eq!(cluster.prompts().len(), 1);
}
