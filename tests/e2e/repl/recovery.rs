//! A workspace across crashes, processes and releases.

use rusqlite::{Connection, params};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{
    DaemonWorld, McpClient, World, assert_has, is_alive, repository_file, wait_until,
};

/// A stored workspace. Never rewrite it once its format is released: add another fixture instead.
const FIXTURE: &str = "tests/fixtures/workspace-format-1.db.zst";

fn number(world: &World, sql: &str) -> i64 {
    Connection::open(world.database()).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

fn wait_until_begun(world: &World, name: &str) {
    let sql = format!("SELECT count(*) FROM workspace_calls WHERE name = '{name}' AND is_begun");
    wait_until("the turn is on record", || number(world, &sql) == 1);
}

#[test]
fn everything_survives_a_killed_daemon_and_no_finished_call_is_sent_again() {
    let world = DaemonWorld::of(
        World::new().with_agent_state().env("AGENTPRISM_DAEMON_IDLE_TTL_MS", 120_000),
    );
    let mut host = world.shim();
    host.value("let n = 40; const next = ((step) => () => (n += step))(1); const done = await agent('@echo done')");
    host.suspend(
        "const h = agent('@wait go\\n@echo first'), q = h.queue('@state'); const said = await h",
    );
    host.suspend("const answer = await checkpoint('Go on?')");
    world.wait_for_prompts(2);

    let pid = world.daemon()["pid"].clone();
    kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    wait_until("it and its agents have gone", || {
        !is_alive(&pid) && world.agent_pids().iter().all(|pid| !is_alive(&pid.parse().unwrap()))
    });
    world.write("go", "");

    let mut host = world.shim();
    assert_eq!(host.value("checkpoint.answer('c4', 'yes'); const state = JSON.parse(await q); [next(), done, said, answer]"), "[41, 'done', 'first', 'yes']");
    assert_eq!(host.json("state.prompts[0]"), "@wait go\n@echo first");
    let reconcile = host.json("workspace().diagnostics.reconcile");
    assert_eq!(
        [&reconcile["reissued"], &reconcile["requeuedCheckpoints"], &reconcile["leftPending"]],
        [&json!(["c2", "c3"]), &json!(["c4"]), &json!([])]
    );
    assert_eq!(world.prompts().iter().filter(|prompt| *prompt == "@echo done").count(), 1);
    assert_eq!(host.value("agent('x').id"), "c5");
}

#[test]
fn an_outcome_that_was_stored_and_not_delivered_is_settled_from_its_record() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('@wait go\\n@echo kept'), nap = sleep(1000)");
    server.suspend("while (true) {}");
    world.write("go", "");
    wait_until("it is stored", || {
        number(&world, "SELECT count(outcome) FROM workspace_calls WHERE is_open") == 1
    });
    drop(server);

    let mut server = McpClient::connect(&world);
    assert_eq!(
        server.json("[await h, await nap, workspace().diagnostics.reconcile.settledFromStore]"),
        json!(["kept", null, ["c1"]])
    );
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn a_turn_that_its_agent_went_on_with_is_reattached() {
    let offers = json!({"agentCapabilities": {"loadSession": true}, "_meta": {"loadedTurn": {"supported": true}}});
    let world =
        World::new().with_agent_state().offering(offers).env("TEST_AGENT_LOADED_TURN", "running");
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('@echo first'), q = h.queue('@echo working\\n@wait never')");
    wait_until_begun(&world, "c2");
    drop(server);

    let mut server = McpClient::connect(&world);
    assert_eq!(
        server.json("[(await q).trim(), workspace().diagnostics.reconcile.reattached]"),
        json!(["at last", ["c2"]])
    );
    assert_eq!(world.prompts().len(), 2);
}

#[test]
fn with_no_session_to_reopen_a_first_turn_starts_again_and_a_later_one_is_reported_lost() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const first = agent('@wait go'), later = agent('@echo a').queue('@wait go'); later.catch(() => {})");
    world.wait_for_prompts(3);
    drop(server);
    world.write("go", "");

    let mut server = McpClient::connect(&world);
    let reply = server.eval("console.log('after'); [await first, await later.catch((error) => error.details.reason), workspace().diagnostics.reconcile.failedLost]");
    assert_eq!(reply["result"], "['ok', 'session_reattach_failed', ['c3']]");
    assert!(reply["output"].as_str().unwrap().starts_with("c3 was lost in a restart"), "{reply}");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn kills_at_random_moments_lose_no_step_and_repeat_no_finished_call() {
    const CALLS: usize = 120;
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.suspend(&format!(
        "const seen = []; for (let n = 0; n < {CALLS}; n++) seen.push(+await agent(`@echo ${{n}}`))"
    ));
    let (mut random, mut kills) = (fastrand::Rng::with_seed(35), 0);
    while server.json("seen.length") != CALLS {
        let sent = world.prompts().len();
        wait_until("it has gone on", || {
            world.prompts().len() > sent || server.json("seen.length") == CALLS
        });
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..150)));
        drop(server);
        kills += 1;
        server = McpClient::connect(&world);
    }
    assert_eq!(server.json("seen.every((value, n) => value === n)"), true);
    assert!(
        kills > 1 && world.prompts().len() <= CALLS + kills,
        "{kills} kills, {} prompts",
        world.prompts().len()
    );
}

#[test]
fn two_servers_on_one_project_lose_no_variable() {
    let world = World::new();
    let (mut one, mut other) = (McpClient::connect(&world), McpClient::connect(&world));
    one.value("let a = 1");
    other.value("let b = a + 1");
    assert_eq!(one.value("const h = agent('@wait go'); a + b"), "3");

    let told = other.eval("a = 100");
    assert_has(&told["error"], &["is in use by process ", "nothing was run"]);
    world.write("go", "");
    one.value("await h");
    assert_eq!(other.value("[a, b, await h]"), "[1, 2, 'ok']");
    other.value("reset()");
    assert_eq!(one.value("typeof a"), "undefined");
}

#[test]
fn the_clients_of_a_daemon_share_a_project_and_no_more() {
    let world = DaemonWorld::new();
    let (mut one, mut other) = (world.shim(), world.shim());
    one.value("const h = agent('@wait go\\n@echo shared')");
    drop(one);
    world.write("go", "");
    assert_eq!(other.value("await h"), "shared");
    let mut in_folder = |folder| {
        other.repl(json!({"action": "eval", "code": "typeof h", "projectDir": folder}))["result"]
            .take()
    };
    assert_eq!(
        [in_folder(world.home()), in_folder(world.home().join("../my prøject/"))],
        ["undefined", "object"]
    );
}

#[test]
fn with_no_client_calls_go_on_until_the_bound() {
    let world = World::new().with_agent_state().env("AGENTPRISM_REPL_DRAIN_BOUND_MS", 3000);
    let world = DaemonWorld::of(world.env("AGENTPRISM_DAEMON_IDLE_TTL_MS", 120_000));
    world
        .shim()
        .value("const h = agent('@wait never'), quick = agent('@sleep 200'); h.catch(() => {})");
    world.wait_for_prompts(2);
    wait_until("the daemon has no work", || {
        world.living_agents() == 0 && world.daemon()["activeRuns"] == 0
    });

    let mut host = world.shim();
    assert_has(&host.eval("")["output"], &["1 call had to be cancelled, after 3s with no client"]);
    assert_eq!(
        host.value(
            "[await quick, await h.catch((error) => error.code), await h.queue('@echo back')]"
        ),
        "['ok', 'AGENT_CANCELLED', 'back']"
    );
    assert_has(host.value("workspace().diagnostics.drainError"), &["no client"]);
}

#[test]
fn a_small_change_to_a_large_workspace_writes_few_pages() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value(
        "const big = Array.from({ length: 1000 }, (_, n) => String(n).padEnd(20000, 'x')); 0",
    );
    assert!(number(&world, "SELECT sum(length(bytes)) FROM workspace_pages") > 20_000_000);
    world.sql("CREATE TABLE written (bytes); CREATE TRIGGER count AFTER UPDATE ON workspace_pages BEGIN INSERT INTO written VALUES (length(new.bytes)); END");
    server.value("let small = 1");
    assert!((1..1_000_000).contains(&number(&world, "SELECT sum(bytes) FROM written")));
}

#[test]
fn a_damaged_workspace_is_set_aside_and_the_next_output_says_so() {
    for (damage, cause) in [
        (
            "UPDATE workspace_pages SET bytes = randomblob(length(bytes)) WHERE number = 3",
            "checksum",
        ),
        ("DELETE FROM workspace_pages WHERE number = 0", "checksum"),
        ("UPDATE workspace_pages SET bytes = x'01' WHERE number = 0", "page 0"),
        ("UPDATE workspaces SET state = '{'", "record cannot be read"),
        (
            "INSERT INTO components VALUES ('abc', x'00'); UPDATE workspaces SET runtime = 'abc'",
            "script runtime",
        ),
    ] {
        let world = World::new();
        McpClient::connect(&world).value("const kept = 1, asked = checkpoint('Well?')");
        world.sql(damage);
        let pages = "SELECT count(*) FROM workspace_pages JOIN workspaces ON key = workspace WHERE set_aside IS";
        let before = number(&world, &format!("{pages} NULL"));

        let mut server = McpClient::connect(&world);
        let reply = server.eval("console.log('then'); typeof kept");
        assert!(
            reply["output"].as_str().unwrap().starts_with("The stored workspace is damaged"),
            "{reply}"
        );
        assert_has(&reply["output"], &[cause, "set aside", "open calls c1"]);
        assert_eq!(reply["result"], "undefined");
        assert_eq!(server.eval("reset()")["output"], "");
        assert_eq!(number(&world, &format!("{pages} NOT NULL")), before);
    }
}

#[test]
fn a_workspace_stays_on_its_own_runtime_until_it_is_reset() {
    let world = World::new();
    McpClient::connect(&world).value("const twice = (n) => 2 * n");
    let db = Connection::open(world.database()).unwrap();
    let mut bytes: Vec<u8> =
        db.query_row("SELECT bytes FROM components", [], |row| row.get(0)).unwrap();
    bytes.extend(b"\x00\x04\x03old");
    let other = hex::encode(Sha256::digest(&bytes));
    db.execute("INSERT INTO components VALUES (?, ?)", params![other, bytes]).unwrap();
    db.execute("UPDATE workspaces SET runtime = ?", [&other]).unwrap();
    let users = format!("SELECT count(*) FROM workspaces WHERE runtime = '{other}'");

    let mut server = McpClient::connect(&world);
    assert_eq!(
        (server.value("twice(await agent('@echo 4'))"), number(&world, &users)),
        ("8".to_owned(), 1)
    );
    server.value("reset()");
    server.value("1");
    assert_eq!((number(&world, &users), number(&world, "SELECT count(*) FROM components")), (0, 1));
}

#[test]
fn a_workspace_stored_by_an_earlier_build_opens_whole() {
    let world = World::new();
    let bytes = zstd::decode_all(std::fs::File::open(repository_file(FIXTURE)).unwrap()).unwrap();
    world.write("../home/.agentprism/workflows/store.db", bytes);
    world.sql(&format!("UPDATE workspaces SET project = '{}'", world.project().display()));
    world.write("go", "");

    let all = "checkpoint.answer('c2', 'yes'); [await q, said, answer, next(), new Point().x, await recall('c1')]";
    assert_eq!(McpClient::connect(&world).value(all), "['third', 'second', 'yes', 2, 3, 'first']");
    assert_eq!(world.tasks(), ["@echo second", "@echo third"]);
}

#[test]
fn the_turn_before_does_not_answer_for_one_that_its_agent_never_stored() {
    let offers = json!({"agentCapabilities": {"loadSession": true}, "_meta": {"loadedTurn": {"supported": true}}});
    let world =
        World::new().with_agent_state().offering(offers).env("TEST_AGENT_LOADED_TURN", "completed");
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('@echo first'); await h");
    let stored =
        std::fs::read_dir(world.path("agent-state")).unwrap().next().unwrap().unwrap().path();
    let before = std::fs::read(&stored).unwrap();
    server.value("const q = h.queue('@echo second\\n@wait go')");
    wait_until_begun(&world, "c2");
    world.wait_for_prompts(2);
    drop(server);
    wait_until("its agent has gone", || {
        world.agent_pids().iter().all(|pid| !is_alive(&pid.parse().unwrap()))
    });
    std::fs::write(stored, before).unwrap();
    world.write("go", "");
    assert_eq!(McpClient::connect(&world).json("await q"), "second");
}
