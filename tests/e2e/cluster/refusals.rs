//! What keeps a remote run or a worker from starting. None of these needs a server.

use std::net::TcpListener;
use std::sync::Arc;

use agentprism_core::config::{Config, Environment};
use agentprism_service::Service;
use serde_json::json;

use crate::support::{McpClient, World, assert_has};

const WORKER: [&str; 3] = ["worker", "--backend", "test"];

/// A repository, and a remote at `~/remote.git`.
fn world(cluster: &str) -> World {
    let world = World::new().env("PATH", "/usr/bin:/bin").with_config(cluster);
    world.sh("git init -q; git commit -q --allow-empty -m first; git init -q --bare ~/remote.git");
    world
}

fn run(world: &World) -> String {
    let refusal = world.run_with("await agent('a')", &["--remote"]).usage_error().to_owned();
    assert!(world.prompts().is_empty() && !world.cli(&["runs", "--json"]).stdout.contains("runId"));
    refusal
}

#[test]
fn settings_that_are_missing_wrong_or_unsafe_refuse_an_owner_and_a_worker_alike() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let table = |lines: &str| format!("[cluster]\ngit_remote = '~/remote.git'\n{lines}");
    // The names that end in .invalid are refused before anything looks them up.
    for (config, variable, parts) in [
        (String::new(), None, &["not set up", "[cluster]"][..]),
        ("[cluster]".to_owned(), None, &["needs a `git_remote`"]),
        (table("adress = 'a:1'"), None, &["unknown field `adress`"]),
        (table("timeout_ms = 60"), None, &["cluster.timeout_ms is in milliseconds"]),
        ("cluster.git_remote = '--upload-pack=x'".to_owned(), None, &["cluster.git_remote"]),
        ("cluster.git_remote = 'origin'".to_owned(), None, &["must be a URL"]),
        (table(&format!("address = '{closed}'")), None, &["cannot reach Temporal", "refused"]),
        (table("address = 'grpc://temporal.invalid:7233'"), None, &["cannot start with grpc://"]),
        (table("address = 'temporal.invalid:7233'"), None, &["plain text", "accept_plaintext"]),
        (
            table(""),
            Some(("TEMPORAL_ADDRESS", "temporal.invalid:7233")),
            &["temporal.invalid:7233", "plain text"],
        ),
        (
            table("address = 'http://temporal.invalid'\naccept_plaintext = true"),
            Some(("TEMPORAL_API_KEY", "k")),
            &["http://, though"],
        ),
        (
            "cluster.git_remote = 'http://me:hunter2-pw@git.invalid/a'".to_owned(),
            None,
            &["Git remote at git.invalid", "plain text"],
        ),
    ] {
        let world =
            variable.iter().fold(world(&config), |world, (name, value)| world.env(name, value));
        for refusal in [&run(&world), world.cli(&WORKER).usage_error()] {
            assert_has(refusal, parts);
            assert!(!refusal.contains("hunter2"), "{refusal}");
        }
    }
}

#[test]
fn a_project_with_no_commit_a_missing_remote_and_an_unknown_backend_are_named() {
    let world = world("cluster.git_remote = '~/gone.git'");
    assert_has(run(&world), &["cannot reach the cluster's Git remote", "gone.git"]);
    assert_has(world.cli(&["worker", "--backend", "tset"]).usage_error(), &["tset"]);
    world.sh("rm -r .git; git init -q");
    assert_has(run(&world), &["sends its files as commits", "no commit yet"]);
    assert_eq!(world.run_with("return agent('a')", &["--remote", "--mock"]).code, Some(0));
}

#[test]
fn the_repl_says_that_it_stays_local() {
    let world = World::new();
    assert_has(
        world.cli(&["repl", "--remote", "-e", "1"]).usage_error(),
        &["always run on this machine"],
    );
    let arguments = json!({"action": "eval", "code": "1", "remote": true});
    let reply = McpClient::connect(&world)
        .request("tools/call", json!({"name": "repl", "arguments": arguments}));
    assert_has(reply, &["always run on this machine"]);
}

#[tokio::test]
async fn a_service_with_no_cluster_built_in_says_how_to_get_one() {
    let world = world("cluster.git_remote = '~/remote.git'");
    let variables = [("HOME".into(), world.home().into())].into();
    let service = Arc::new(Service::new(
        Config::load(Environment { variables, cwd: world.project() }).unwrap(),
    ));
    let checkup = service.cluster_checkup(&world.project()).await.unwrap().unwrap();
    assert_has(checkup.problems.concat(), &["no cluster support", "--features cluster"]);
}
