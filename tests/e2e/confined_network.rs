//! A confined process reaches the hosts on its list, by way of the user's own proxy, and no others.

use serde_json::{Value, json};

use crate::confinement::{tries, world};
use crate::support::{Site, TEST_AGENT, TRUST, World, assert_has, attempts, without_namespaces};

fn get(url: &str) -> String {
    format!("@try curl -sf {url}")
}

#[track_caller]
fn refused_hosts(world: &World) -> Vec<String> {
    let denials = world.decisions(false);
    let host =
        |denial: &Value| denial["subject"].as_str().unwrap().rsplit(' ').next().unwrap().to_owned();
    denials.as_array().unwrap().iter().map(host).collect()
}

#[test]
#[ignore = "needs a system that can confine"]
fn only_listed_hosts_are_reached_and_each_refusal_is_an_event() {
    let (listed, other, world) = (Site::saying("listed "), Site::saying("other "), world());
    let prompts = [
        get(&listed.address),
        get(&format!("localhost:{}", listed.port)),
        get(&format!("--noproxy '' -p {}", listed.address)),
        get(&other.address),
        get(&format!("--noproxy '' {}", other.address)),
        get("https://unlisted.test"),
        format!("@reach tcp {}", other.address),
    ];
    let said =
        tries(&world, json!({"network": [listed.address]}), &prompts.each_ref().map(|it| &**it));
    assert_eq!(
        said,
        ["listed ok", "listed ok", "listed ok", "refused", "refused", "refused", "refused"]
    );
    assert_eq!(other.requests(), [""; 0]);
    assert_eq!(refused_hosts(&world), [&other.address, "unlisted.test:443"]);
    assert_has(json!(world.events()), &["unlisted.test:443 is denied"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn with_no_namespaces_landlock_keeps_it_to_the_proxy() {
    without_namespaces();
    let (listed, other) = (Site::saying("listed "), Site::saying("other "));
    let world = world().with_config("policy.accept_unenforced = ['mounts']");
    let prompts =
        [get(&listed.address), get(&other.address), format!("@reach tcp {}", other.address)];
    let said =
        tries(&world, json!({"network": [listed.address]}), &prompts.each_ref().map(|it| &**it));
    assert_eq!(said, ["listed ok", "refused", "refused"]);
    assert_eq!(refused_hosts(&world), [other.address]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_listed_name_with_a_private_address_needs_that_address_listed_too() {
    let site = Site::saying("inside ");
    let world = world().with_etc(&[("hosts", "127.0.0.1 api.corp.test\n")]);
    let prompt = get(&format!("-H 'Host: elsewhere' api.corp.test:{}", site.port));
    assert_eq!(tries(&world, json!({"network": ["*.corp.test"]}), &[&prompt]), ["refused"]);
    assert_has(world.decisions(false), &["private address 127.0.0.1"]);
    assert_eq!(site.requests(), [""; 0]);
    assert_eq!(
        tries(&world, json!({"network": ["*.corp.test", site.address]}), &[&prompt]),
        ["inside ok"]
    );
    assert_has(&site.requests()[0], &["GET / ", "host: api.corp.test"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn the_users_proxy_is_used_and_its_password_stays_outside() {
    let proxy = Site::saying("proxied ");
    let world =
        world().with_etc(&[]).env("http_proxy", format!("http://me:hush@{}", proxy.address));
    let prompts = [
        get("api.corp.test/a"),
        get("-p api.corp.test/b"),
        get("corp.test"),
        "@try env | grep me:hush".into(),
    ];
    let prompts = prompts.each_ref().map(|it| &**it);
    let said = tries(&world, json!({"network": ["*.corp.test"]}), &prompts);
    assert_eq!(said, ["proxied ok", "proxied ok", "refused", "refused"]);
    let (requests, login) = (proxy.requests(), "proxy-authorization: Basic bWU6aHVzaA==");
    assert_has(&requests[0], &["GET http://api.corp.test/a", login]);
    assert_has(&requests[1], &["CONNECT api.corp.test:80", login]);
    assert_eq!(requests.len(), 3);

    assert_eq!(tries(&world, json!({"network": true}), &prompts[2..]), ["proxied ok", "refused"]);
    let world = world.env("NO_PROXY", ".corp.test");
    assert_eq!(tries(&world, json!({"network": ["*.corp.test"]}), &prompts[..1]), ["refused"]);

    let world = world.env("HTTPS_PROXY", "socks5://127.0.0.1:1");
    world.declare(
        &json!({"command": TEST_AGENT, "permissions": {"network": ["a.test"]}}),
        "return agent('a', { model: 'mine' })",
    );
    assert_has(
        world.run_script(&[]).failure("AGENT_EXECUTION_ERROR"),
        &["HTTPS_PROXY names no http:// proxy"],
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn under_strict_a_built_in_backend_reaches_only_its_provider_and_its_users_base_url() {
    let (gateway, proxy) = (Site::saying("gateway "), Site::saying("provider "));
    let base_url = format!("http://llm.corp.test:{}", gateway.port);
    let world = World::new()
        .with_policy("profile = 'strict'")
        .with_etc(&[("hosts", "127.0.0.1 llm.corp.test\n")])
        .env("HTTPS_PROXY", &proxy.address)
        .env("ANTHROPIC_BASE_URL", &base_url);
    let urls = [&*base_url, "-p api.anthropic.com:443", "-p api.openai.com:443", &gateway.address];
    let body =
        |model| attempts(&urls.map(|url| format!("agent('{}', {{ model: '{model}' }})", get(url))));
    assert_eq!(
        world.run(&body("claude")).result(),
        json!(["gateway ok", "provider ok", "refused", "refused"])
    );
    assert_eq!(
        world.run(&body("codex")).result(),
        json!(["refused", "refused", "provider ok", "refused"])
    );

    world.write(
        "../home/.codex/config.toml",
        format!(
            "[model_providers.own]\nbase_url = '{base_url}'\n# base_url = 'http://{}'",
            gateway.address
        ),
    );
    assert_eq!(
        world.run(&body("codex")).result(),
        json!(["gateway ok", "refused", "provider ok", "refused"])
    );
    assert_has(
        world.cli(&["doctor", "codex"]).stdout,
        &["network: \"api.openai.com:443\"", "llm.corp.test"],
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn under_strict_the_users_certificates_and_folders_of_state_work() {
    let world = World::new().with_policy("profile = 'strict'");
    let certificate = world.write("../home/ca.pem", "a root ");
    world.write("../home/.aws/config", "a profile ");
    let state = world.home().join("state");
    let world = world
        .env("SSL_CERT_FILE", certificate.display())
        .env("NODE_EXTRA_CA_CERTS", certificate.display())
        .env("AWS_PROFILE", "work")
        .env("CLAUDE_CONFIG_DIR", state.display());
    let prompts = [
        r#"@try cat "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS""#,
        "@env AWS_PROFILE",
        "@try echo > $CLAUDE_CONFIG_DIR/history",
        "@try echo > $CLAUDE_CONFIG_DIR/settings.json",
        "@try cat ~/.aws/config",
    ];
    let body = attempts(&prompts.map(|prompt| format!("agent('{prompt}', {{ model: 'claude' }})")));
    assert_eq!(
        world.run(&body).result(),
        json!(["a root a root ok", "work", "ok", "refused", "refused"])
    );
    assert!(state.join("history").exists());
    assert_eq!(world.env("CLAUDE_CODE_USE_BEDROCK", 1).run(&body).result()[4], "a profile ok");
}

#[test]
#[ignore = "needs a system that can confine"]
fn permissions_that_drop_the_network_are_named_at_once() {
    let world = World::new().with_policy("");
    let config = world.read("../home/.agentprism/config.toml");
    let given = ["claude", "test"].map(|name| format!("backends.{name}.permissions.env = ['X']\n"));
    let world = world.with_config(&(given.concat() + &config));
    let reason =
        world.run("return agent('a', { model: 'claude' })").failure("AGENT_EXECUTION_ERROR");
    assert_has(reason, &["grant no `network`"]);
    let doctor = world.cli(&["doctor", "claude", "test"]);
    assert_has(
        doctor.stdout,
        &["claude: not working", "problem: backend", "warning: it cannot reach a model"],
    );
    assert_has(&world.run("return agent('a')").completed()["warnings"], &["grant no `network`"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_command_listens_on_a_loopback_of_its_own_and_keeps_to_the_policys_ceiling() {
    let (listed, other) = (Site::saying("listed"), Site::saying("other"));
    let policy = format!("commands = ['sh *']\nnetwork = ['{}']", listed.address);
    let world = world().without(TRUST).with_policy(&policy);
    let serve = format!(
        "perl -MIO::Socket -e '$s = IO::Socket::INET->new(Listen => 1, LocalAddr => q({0})) or die; IO::Socket::INET->new(q({0})) or die; print q(own)'",
        other.address
    );
    let lines = [
        serve,
        format!("curl -s {}", listed.address),
        format!("curl -s --noproxy '' {}", other.address),
    ];
    let calls = lines.map(|line| {
        format!(
            "tool('workspace.run', {}).then((ran) => ran.stdout)",
            json!({"command": ["sh", "-c", line]})
        )
    });
    let said = world.run(&attempts(&calls)).result();
    assert_eq!((&said[0], &said[1]), (&json!("own"), &json!("listed")));
    assert_has(&said[2], &["is denied"]);
    assert_eq!(refused_hosts(&world), [&*other.address]);
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_scripts_mcp_server_keeps_to_its_own_list_and_to_its_agents() {
    let sites = ["both ", "agent's ", "server's "].map(Site::saying);
    let [both, agents, servers] = sites.each_ref().map(|site| &site.address);
    let line = format!(
        "for site in {both} {agents} {servers}; do curl -sf --noproxy '' $site; done; true"
    );
    let server = json!({"name": "s", "command": "sh", "args": ["-c", line], "permissions": {"network": [both, servers]}});
    let call =
        |model| format!("agent('@start-server', {{ model: '{model}', mcpServers: [{server}] }})");
    let world = world();
    world.declare(
        &json!({"command": TEST_AGENT, "permissions": {"network": [both, agents]}}),
        &attempts(&[call("test"), call("mine")]),
    );
    assert_eq!(world.run_script(&[]).result(), json!(["both server's ok", "both ok"]));
    assert_eq!(refused_hosts(&world)[0], *agents);
}

#[test]
fn a_bad_host_or_path_pattern_stops_the_start() {
    for (setting, cause) in [
        ("policy.network = ['https://example.com']", "no scheme"),
        ("policy.network = 'example.com'", "a list of hosts"),
        ("backends.claude.permissions.network = ['api.*.com']", "whole first part"),
        ("policy.deny_read = ['[a']", "no pattern of paths"),
        ("policy.deny_read = ['$HOME/keys']", "no variable"),
        ("policy.deny_read = ['*.pem, *.key']", "an item of its own"),
        ("policy.deny_write = ['!keep']", "exception"),
        ("policy.plugins = ['abc']", "64 hexadecimal digits"),
    ] {
        let world = World::new().with_config(setting);
        assert_has(world.run("return agent('a')").usage_error(), &["config.toml", cause]);
        assert_eq!(world.prompts().len(), 0);
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn an_agent_cannot_make_the_file_that_names_its_hosts() {
    let world = World::new().with_policy("profile = 'strict'");
    let body = "return agent('@try echo > ~/.pi/agent/models.json', { model: 'pi' })";
    assert_eq!(world.run(body).result(), "refused");
}
