//! The administrator's policy, the daily cap, and the record of who ran what.

use serde_json::{Value, json};

use crate::support::{DaemonWorld, Site, World, assert_has, attempts};

const FILE: &str = "agentprism/policy.toml";

fn under(system: &str, own: &str) -> World {
    World::new().with_policy(own).with_etc(&[(FILE, system)])
}

fn policy_of(world: &World) -> Value {
    world.cli(&["doctor", "test", "--json"]).json()["safeguards"]["policy"].take()
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_user_cannot_widen_it() {
    let (listed, other) = (Site::saying("listed "), Site::saying("other "));
    let system = format!(
        "profile = 'strict'\ncommands = ['echo *']\nnetwork = ['{}']\nmax_agents = 3",
        listed.address
    );
    let own = "profile = 'default'\ncommands = ['echo own *', 'cat *']\nnetwork = true\nmax_agents = 9
        expose_secrets = true\nnested_runs = true\naccept_unenforced = ['files']\napproved = ['abc']\ncommand_permissions.read = ['~/notes']";
    let world = under(&system, own);
    world.write(".env", "hush");
    let calls = [
        "agent('@try cat .env')".to_owned(),
        format!("agent('@try curl -sf {} && curl -sf {}')", listed.address, other.address),
        "tool('workspace.run', { command: ['echo', 'own'] }).then((ran) => ran.stdout)".to_owned(),
        "tool('workspace.run', { command: ['cat', 'test.js'] })".to_owned(),
    ];
    let outcome = world.run_with(&attempts(&calls), &["--allow-failures"]).completed();
    assert_eq!(outcome["result"].as_array().unwrap()[..3], ["refused", "listed refused", "own\n"]);
    assert_has(&outcome["result"][3], &["POLICY_DENIED"]);
    assert_eq!(outcome["limits"]["maxAgents"], 3);
    let policy = policy_of(&world);
    let granted = ["nested_runs", "accept_unenforced", "approved", "command_permissions"]
        .map(|key| &policy[key]);
    assert_eq!(json!(granted[..3]), json!([false, [], []]));
    assert_eq!(*granted[3], json!({"read": [], "write": [], "env": [], "network": false}));

    let policy = policy_of(&under(
        "commands = ['ls *']\nnested_runs = true",
        "commands = []\nnested_runs = false",
    ));
    assert_eq!((&policy["commands"], &policy["nested_runs"]), (&json!([]), &json!(false)));
}

#[test]
#[ignore = "needs a system that can confine"]
fn one_that_does_not_confine_leaves_the_user_the_keys_that_it_lacks() {
    let world = under(
        "\u{feff}[policy]\r\nprojects = ['/srv', '~/..']\r\nmax_cost = 5\r\n",
        "commands = ['cat *']\nprojects = ['/']\nmax_cost = 2",
    );
    let policy = policy_of(&world);
    assert_eq!((&policy["commands"], &policy["max_cost"]), (&json!(["cat *"]), &json!(2.0)));
    assert_eq!(policy["projects"], json!(["/srv", world.home().parent()]));
    assert_eq!(policy_of(&under("commands = ['ls *']", ""))["commands"], json!(["ls *"]));
}

#[test]
#[ignore = "needs a system that can confine"]
fn one_that_cannot_be_trusted_or_read_stops_the_start() {
    for (spoil, cause) in [
        ("chmod g+w policy.toml", "others than root can change /etc/agentprism/policy.toml"),
        ("chmod o+w policy.toml", "others than root"),
        ("rm policy.toml; chmod o+w .", "others than root can change /etc/agentprism,"),
        ("echo 'profil = 1' > policy.toml", "unknown field `profil`"),
        ("rm policy.toml; ln -s absent policy.toml", "cannot read"),
        ("rm policy.toml; mkdir -m 755 policy.toml", "policy.toml"),
    ] {
        let world = under("", "");
        world.sh(&format!("cd ../etc/agentprism; {spoil}"));
        assert_has(world.run("await agent('@write made')").usage_error(), &[cause]);
        assert!(!world.project().join("made").exists());
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn it_limits_plugins_by_hash_and_keeps_runs() {
    let world = under("", "").with_plugin("probe", &[]).with_plugin("tracker", &[]);
    let hash = world.cli(&["plugin", "inspect", "probe", "--json"]).json()["sha256"].take();
    let world = world
        .with_etc(&[(FILE, &format!("plugins = [{hash}]\nkeep_runs = true"))])
        .with_policy("keep_runs = false");
    assert_eq!(
        world.run("return tool('probe.run', { command: 'echo granted' })").result(),
        "granted\n"
    );
    assert_has(
        world.run("return tool('tracker.get', {})").failure("POLICY_DENIED"),
        &["do not list its SHA-256"],
    );
    let refused = world.cli(&["plugin", "install", &world.copy_plugin("planner", &[]), "--yes"]);
    assert_has(refused.stderr, &["do not list its SHA-256"]);

    for flags in [&["--older-than", "0s"][..], &["last"]] {
        assert_has(world.cli(&[&["prune"], flags].concat()).stderr, &["keep_runs"]);
    }
    assert_eq!(world.cli(&["runs", "--json"]).json().as_array().unwrap().len(), 2);
}

#[test]
fn a_backend_plugin_that_the_policy_does_not_list_is_denied() {
    let world = World::new().with_plugin("planner", &[]).with_agent_named("opencode");
    let body = "return agent('a', { model: 'planner' })";
    assert_has(
        world.with_config("policy.plugins = []").run(body).failure("POLICY_DENIED"),
        &["planner"],
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn each_start_and_resume_names_the_user_and_the_policy() {
    let world = under("max_cost = 5", "").env("USER", "forged");
    world.run("await checkpoint('Go on?')").paused("checkpoint_required");
    let world = world.with_policy("profile = 'strict'");
    world.resume(&[]).paused("checkpoint_required");
    let events = world.events().into_iter().map(|mut line| line["event"].take());
    let audits: Vec<_> = events.filter(|event| event["type"] == "audit").collect();
    let seen =
        audits.iter().map(|it| json!([it["user"], it["uid"], it["profile"], it["policyFiles"][0]]));
    let file = "/etc/agentprism/policy.toml";
    assert_eq!(
        Value::from_iter(seen),
        json!([["admin", 0, "default", file], ["admin", 0, "strict", file]])
    );
    assert_ne!(audits[0]["policySha256"], audits[1]["policySha256"]);
    assert_has(
        world.cli(&["doctor", "test"]).stdout,
        &[audits[1]["policySha256"].as_str().unwrap()],
    );
}

#[test]
fn the_daily_cap_holds_across_runs_and_the_repl_and_outlasts_pruning() {
    let world = DaemonWorld::new();
    let calls = |count: u32| format!("for (let i = 0; i < {count}; i++) await agent('call ' + i)");
    world.run(&calls(2)).completed();
    world.write("../home/.agentprism/config.toml", "policy.max_daily_cost = 0.05");
    let cell = || world.cli(&["repl", "-e", "await agent('test', 'a cell')"]);
    assert_eq!(cell().code, Some(0));
    world.cli(&["prune", "--older-than", "0s"]);
    world.run_with(&calls(5), &["--mock"]).completed();

    assert_has(
        &world.run(&calls(5)).paused("budget")["detail"],
        &["$0.05 today", "max_daily_cost"],
    );
    world.resume(&["--max-cost", "100"]).paused("budget");
    let refused = cell();
    assert_has(refused.stdout + &refused.stderr, &["max_daily_cost"]);
    assert_eq!(world.prompts().len(), 5);

    world.sql("UPDATE daily_spend SET day = day - 1");
    world.resume(&[]).completed();
    assert_eq!(world.prompts().len(), 8);
}
