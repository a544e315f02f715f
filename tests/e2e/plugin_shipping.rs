//! A plugin's settings and secrets, installing it from an address, and its author's tests.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Site, Started, World, assert_has, attempts, fixture, wait_until};

/// Neither this value nor its variable's name looks secret, so only the plugin's declaration can
/// make it a secret.
const TOKEN: &str = "walnut";
const GET: &str = "return tool('tracker.get', {})";

fn tracker(settings: &str) -> World {
    let world = World::new().with_plugin("tracker", &[]).env("TRACKER_LOGIN", TOKEN);
    world.with_config(&format!("[plugins.tracker]\n{settings}"))
}

#[test]
fn settings_reach_the_plugin_and_a_host_setting_opens_that_host_alone() {
    let (own, other) = (Site::saying("tickets"), Site::saying("other"));
    let world = tracker(&format!("url = ' http://{}/api/ '\nteam = 7", own.address));
    assert_eq!(world.run(GET).result(), "tickets");
    assert_has(&own.requests()[0], &["GET /api/7 ", "Bearer walnut"]);
    let stray = format!("return tool('tracker.get', {{ url: 'http://{}' }})", other.address);
    assert_has(world.run(&stray).failure("POLICY_DENIED"), &[&own.address]);

    let config =
        format!("[plugins.tracker]\nurl = 'http://{}'\ntoken = {{ env = 'MINE' }}", own.address);
    let world = world.with_config(&config).env("MINE", "hazelnut\n");
    world.run(GET).completed();
    assert_has(&own.requests()[0], &["Bearer hazelnut"]);
    let world = world.with_config(&format!("policy.network = ['example.com']\n{config}"));
    assert_has(world.run(GET).failure("POLICY_DENIED"), &["the policy's network"]);
    assert_eq!([own.requests(), other.requests()].concat(), [""; 0]);
}

#[test]
fn a_missing_or_bad_setting_is_named() {
    for (settings, cause) in [
        ("", "\"url\" of plugin \"tracker\" is missing"),
        ("url = ''", "is missing"),
        ("url = 'a.test'\ntoken = { env = 'ABSENT' }", "Set the variable ABSENT"),
        ("url = 'a.test'\ntoken = 'in the file'", "no file may hold it"),
        ("url = 'https://*.a.test'", "one address"),
        ("url = 2130706433", "one address"),
        ("url = 'a.test'\nuri = 'b.test'", "unknown key \"uri\""),
    ] {
        let world = tracker(settings);
        let ran = world.run(&format!("await agent('paid for'); {GET}"));
        assert_has(ran.stdout + &ran.stderr, &[cause]);
        assert_eq!((ran.code, world.prompts().len()), (Some(1), 0), "{settings}");
    }
}

#[test]
fn a_secret_reaches_neither_the_store_nor_the_log() {
    let world = tracker("url = 'a.test'");
    let calls = [
        "agent('@env TRACKER_LOGIN')",
        "tool('tracker.leak', {})",
        "tool('tracker.leak', { fail: true })",
    ];
    let ran = world.run_with(&attempts(&calls), &["--allow-failures"]);
    assert_eq!(
        ran.result(),
        json!(["[REDACTED]", "[REDACTED]", "TOOL_ERROR: tracker.leak: bad token [REDACTED]"])
    );
    assert_has(&ran.stderr, &["tracker: about to use [REDACTED]"]);
    assert!(!ran.stderr.contains(TOKEN));
    for file in
        walkdir::WalkDir::new(world.home()).into_iter().flatten().filter(|it| it.path().is_file())
    {
        let bytes = fs::read(file.path()).unwrap();
        assert!(!bytes.windows(TOKEN.len()).any(|part| part == TOKEN.as_bytes()), "{file:?}");
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_star_matches_subdomains_through_the_users_proxy_and_no_private_address() {
    let proxy = Site::saying("proxied");
    let world = tracker("url = 'a.test'").with_etc(&[("hosts", "127.0.0.1 inner.tracker.test\n")]);
    let get = |url| format!("tool('tracker.get', {{ url: '{url}' }})");
    let reason =
        world.run(&format!("return {}", get("http://inner.tracker.test"))).failure("POLICY_DENIED");
    assert_has(reason, &["private address 127.0.0.1"]);

    let urls = ["http://acme.tracker.test/1", "http://tracker.test", "http://acme.tracker.test:81"];
    let said =
        world.env("HTTP_PROXY", &proxy.address).run(&attempts(&urls.map(get))).partial_result();
    assert_eq!(said[0], "proxied");
    assert_has(&said[1], &["POLICY_DENIED"]);
    assert_has(&said[2], &["POLICY_DENIED"]);
    assert_has(&proxy.requests()[0], &["acme.tracker.test"]);
}

#[test]
#[ignore = "needs the openssl program"]
fn a_private_authority_counts_once_the_system_trusts_it() {
    let world = tracker("").env("PATH", "/usr/bin:/bin");
    world.sh("make='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $make -subj /CN=authority -keyout ca.key -out ca.pem
        $make -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    let mut server = Command::new("/usr/bin/openssl");
    server.args("s_server -www -accept 127.0.0.1:0 -cert site.pem -key site.key".split(' '));
    let log = fs::File::create(world.project().join("log")).unwrap();
    let _server = Started::spawn(
        server.env_clear().current_dir(world.project()).stdout(log).stderr(Stdio::null()),
    );
    wait_until("it listens", || world.read("log").contains("ACCEPT"));
    let address = world.sh("sed -n 's/^ACCEPT //p' log");
    let world = world.with_config(&format!("plugins.tracker.url = '{address}'"));
    assert_has(world.run(GET).failure("TOOL_ERROR"), &["UnknownIssuer"]);
    let authority = world.read("ca.pem");
    let world = world.with_etc(&[("ssl/certs/ca-certificates.crt", &authority)]);
    assert_has(world.run(GET).result(), &["s_server"]);
}

#[test]
fn a_plugin_is_installed_from_an_address_only_with_its_hash() {
    let bytes = fs::read(fixture("tracker.wasm")).unwrap();
    let hash = hex::encode(Sha256::digest(&bytes));
    let site = Site::serving(move |head| match head.split(' ').nth(1) {
        Some("/latest") => ("302 Found\r\nLocation: /tracker.wasm".to_owned(), Vec::new()),
        Some("/tracker.wasm") => ("200 OK".to_owned(), bytes.clone()),
        Some("/login") => ("200 OK".to_owned(), b"<html>".into()),
        _ => ("404 Not Found".to_owned(), Vec::new()),
    });
    let world = World::new();
    let install = |path: &str, flags: &[&str]| {
        world.cli(
            &[&["plugin", "install", &format!("http://{}/{path}", site.address), "--yes"], flags]
                .concat(),
        )
    };
    for (path, flags, cause) in [
        ("latest", &[][..], "needs its hash"),
        ("latest", &["--sha256", "abc"], "64 hexadecimal digits"),
        ("latest", &["--sha256", &"0".repeat(64)], &*format!("SHA-256 is {hash}")),
        ("absent", &["--sha256", &hash], "answered 404"),
        ("login", &["--sha256", &hash], "not WebAssembly"),
    ] {
        let ran = install(path, flags);
        assert_has(ran.stderr, &[cause]);
        assert!(ran.code != Some(0) && !world.home().join(".agentprism/plugins").exists());
    }
    let shown = [
        "tracker 1.2.0: a tool plugin",
        "homepage: https://example.com/tracker",
        "the secret \"token\" from the variable: \"TRACKER_LOGIN\"",
        "the address that you set as: \"url\"",
        "team (text, optional): Whose tickets.",
    ];
    assert_has(install("latest", &["--sha256", &hash.to_uppercase()]).stderr, &shown);
    assert_has(world.cli(&["plugin", "list"]).stdout, &["1.2.0"]);
}

#[test]
fn installing_again_shows_what_changed_in_the_grant() {
    let world = World::new().with_plugin("tracker", &[]);
    let again =
        |changes| world.cli(&["plugin", "install", &world.copy_plugin("tracker", changes)]).stderr;
    assert_has(
        again(&[]),
        &["replaces the installed plugin tracker 1.2.0. The grant is the same."],
    );
    let said = again(&[("*.tracker.test", "*.evil.example")]);
    assert_has(
        &said,
        &[
            "+ send requests to: \"http://*.evil.example\"\n  - send requests to: \"http://*.tracker.test\"",
        ],
    );
    assert_eq!(said.matches("\n  + ").count(), 1);
}

#[test]
fn plugin_test_runs_a_tool_once_its_grant_is_agreed_to() {
    let site = Site::saying("tickets");
    let world = World::new()
        .env("TRACKER_LOGIN", TOKEN)
        .with_config(&format!("plugins.tracker.url = 'http://{}'", site.address));
    let file = world.copy_plugin("tracker", &[]);
    let test = |flags: &[&str]| world.cli(&[&["plugin", "test", &file, "--call"], flags].concat());
    assert_has(test(&["get"]).usage_error(), &["TRACKER_LOGIN", "--yes"]);
    assert_eq!(site.requests(), [""; 0]);
    let report = test(&["get", "--yes", "--json"]).json();
    assert_eq!((&report["ok"], &report["result"]), (&json!(true), &json!("tickets")));
    let failed = test(&["leak", "--input", r#"{"fail": true}"#, "--yes"]);
    assert_has(
        failed.stdout + &failed.stderr,
        &["FAILED  runs leak: tracker.leak: bad token [REDACTED]", "about to use"],
    );
    assert_eq!(failed.code, Some(1));
}

#[test]
fn plugin_test_replays_a_recorded_exchange_with_no_agent() {
    let world = World::new()
        .with_plugin("planner", &[])
        .with_agent_named("opencode")
        .env("ACME_API_KEY", "key-0123456789");
    let test = |flags: &[&str]| world.cli(&[&["plugin", "test"], flags].concat());
    assert_eq!(
        test(&["planner", "--record", "said.json", "--prompt", "@env ACME_API_KEY"]).code,
        Some(0)
    );
    let recording: Value = world.read("said.json").parse().unwrap();
    assert_eq!(recording["expect"], json!({"answer": "[REDACTED]"}));
    assert!(!recording.to_string().contains("key-0123456789"));

    world.forget_prompts();
    let file = world.copy_plugin("planner", &[]);
    assert_has(test(&[&file, "--replay", "said.json"]).stdout, &["ok      replays said.json"]);
    let mut other = recording.clone();
    other["expect"] = json!({"pause": "auth_required"});
    world.write("other.json", other.to_string());
    let failed = test(&[&file, "--replay", "said.json", "other.json"]);
    assert_has(failed.stdout, &["FAILED  replays other.json", "auth_required"]);
    assert_eq!((failed.code, world.agent_log().len()), (Some(1), 0));
    assert_has(
        test(&[&file, "--record", "a.json", "--prompt", "a"]).usage_error(),
        &["Install the plugin"],
    );
    assert_has(test(&[&file, "--replay", &file]).usage_error(), &["planner.wasm"]);
}
