//! A worker goes by its own policy, and keeps its own secrets.

use serde_json::json;

use super::warnings;
use crate::support::{Cluster, TEST_AGENT, Worker, World, approval_ids, assert_has};

/// Gives a world this policy, and the cluster's settings too.
fn under(cluster: &Cluster, world: World, policy: &str) -> World {
    let world = world.with_policy(policy);
    cluster.configure(&world, &world.read("../home/.agentprism/config.toml"));
    world
}

#[test]
#[ignore = "needs Temporal"]
fn its_agents_get_none_of_the_variables_that_reach_temporal_or_git_and_its_keys_stay_with_it() {
    let (cluster, key) = (Cluster::new(), "key-0123456789-of-the-worker");
    let names = ["TEMPORAL_GRPC_META_TOKEN", "GIT_ASKPASS", "GIT_SSH_COMMAND", "SSH_AUTH_SOCK"];
    let machine =
        names.iter().fold(cluster.machine(), |world, name| world.env(name, "reaches-the-cluster"));
    let _worker = Worker::start("alpha", machine.env("ACME_API_KEY", key), &[]);
    cluster.hook("post-receive", "while read old new name; do git cat-file blob $new:parcel.json; done >> ../pushed 2>&1; true");
    let ran = cluster.remote("return [await agent('@try env; cat .git; git config --list --local'), await agent('@env ACME_API_KEY')]");
    let result = ran.result();
    assert_has(&result[0], &["ACME_API_KEY=[REDACTED]", "core.bare"]);
    assert_has(cluster.read("../pushed"), &["ACME_API_KEY=[REDACTED]"]);
    for secret in ["reaches-the-cluster", key, "remote.git"] {
        assert!(
            !(result.to_string() + &cluster.read("../pushed")).contains(secret),
            "{secret} is in {result}"
        );
    }
}

#[test]
#[ignore = "needs Temporal"]
fn a_read_only_call_changes_no_file_on_its_worker_or_its_owner() {
    let cluster = Cluster::new();
    let _worker = Worker::start("alpha", cluster.machine(), &["--backend", "test,claude"]);
    let body = "return agent('@try cat a.txt | wc -l; echo more >> a.txt', { model: 'claude', readOnly: true })";
    assert_eq!(cluster.remote(body).result(), "5\nrefused");
    assert_eq!(cluster.sh("git status --short"), "?? test.js");
}

#[test]
#[ignore = "needs Temporal"]
fn a_strict_worker_confines_its_agents_and_a_strict_owner_makes_any_worker_do_so() {
    let cluster = Cluster::new();
    let strict = under(&cluster, cluster.machine(), "profile = 'strict'");
    let workers = [
        Worker::start("strict", strict, &["--backend", "test"]),
        Worker::start("lax", cluster.machine(), &["--backend", "pi"]),
    ];
    let attempt = |worker: &Worker, backend: &str| {
        let prompt = format!(
            "@sh echo {backend} >> made\n@try cat {}/.agentprism/config.toml > /dev/null",
            worker.world.home().display()
        );
        format!("return agent({prompt:?}, {{ model: {backend:?} }})")
    };
    assert_eq!(cluster.remote(&attempt(&workers[0], "test")).result(), "refused");
    assert_eq!(cluster.remote(&attempt(&workers[1], "pi")).result(), "ok");
    cluster.write(".agentprism/config.toml", "policy.confine = true");
    assert_eq!(cluster.remote(&attempt(&workers[1], "pi")).result(), "refused");
    assert_eq!(cluster.read("made"), "test\npi\npi\n");
}

#[test]
#[ignore = "needs Temporal"]
fn what_the_owner_approves_or_allows_counts_for_nothing_on_a_worker() {
    let cluster = Cluster::new();
    cluster.configure(&cluster, "policy.commands = ['touch *']");
    let worker = cluster.worker("alpha");
    let setup = "await agent('a', { worktree: await worktree({ setup: ['touch', 'made.log'] }) })";
    assert_has(cluster.remote(setup).failure("WORKTREE_ERROR"), &["on worker alpha", "is denied"]);

    let server = json!({"name": "mine", "command": TEST_AGENT, "args": [], "env": []});
    let paused = cluster
        .remote(&format!("return agent('@echo served', {{ mcpServers: [{server}] }})"))
        .paused("cluster");
    let detail = paused["detail"].as_str().unwrap();
    let id = approval_ids(detail)[0];
    assert_has(detail, &["on worker alpha", "`approved`"]);
    cluster.resume(&["--approve", id]).paused("cluster");
    assert_eq!(cluster.prompts().len(), 0);
    cluster.configure(&worker.world, &format!("policy.approved = ['{id}']"));
    assert_eq!(cluster.resume(&[]).result(), "served");
}

#[test]
#[ignore = "needs Temporal"]
fn a_workers_cap_for_the_day_holds_across_runs() {
    let cluster = Cluster::new();
    let machine = cluster.machine();
    cluster.configure(&machine, "policy.max_daily_cost = 0.025");
    let _worker = Worker::start("alpha", machine, &[]);
    let body = "return [await agent('a'), await agent('b')]";
    assert_eq!(warnings(&cluster.remote(body).completed()), "[]");
    assert_has(
        &cluster.remote(body).paused("budget")["detail"],
        &["on worker alpha", "max_daily_cost"],
    );
    assert_eq!(cluster.prompts().len(), 3);
}

#[test]
#[ignore = "needs Temporal"]
fn a_workers_ceiling_on_cost_holds_each_turn() {
    let cluster = Cluster::new();
    let machine = cluster.machine();
    cluster.configure(&machine, "policy.max_cost = 1");
    let _worker = Worker::start("alpha", machine, &[]);
    let paused = cluster
        .remote(&format!("await agent({:?})", super::cost(2.0) + "\n@sleep 30000"))
        .paused("budget");
    assert_has(&paused["detail"], &["on worker alpha", "`max_cost`"]);
}

#[test]
#[ignore = "needs Temporal"]
fn what_an_owner_denies_by_its_own_path_is_denied_in_the_workers_copy() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.configure(
        &cluster,
        &format!("policy.deny_read = ['{}/a.*']", cluster.project().display()),
    );
    let result = cluster.remote("return agent('@try cat .gitignore a.txt')").result();
    assert!(
        result.as_str().is_some_and(|read| read.contains("*.log") && !read.contains("three")),
        "{result}"
    );
}
