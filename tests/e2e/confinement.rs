//! A confined process reaches what it was granted, and nothing else.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use git2::{Repository, Signature};
use serde_json::{Value, json};

use crate::support::{
    META, SCRIPT, TEST_AGENT, TRUST, World, assert_has, attempts, without_landlock,
    without_namespaces,
};

pub fn world() -> World {
    let world = World::new().env(TRUST, 1).env("PATH", "/usr/bin:/bin").env("SECRET", "hush");
    world.write("../home/secret", "hush");
    world
}

/// Declares a backend with these permissions, and returns its agent's answer to each prompt.
pub fn tries(world: &World, permissions: Value, prompts: &[&str]) -> Vec<Value> {
    let calls: Vec<_> = prompts
        .iter()
        .map(|prompt| format!("agent({}, {{ model: 'mine' }})", json!(prompt)))
        .collect();
    world.declare(&json!({"command": TEST_AGENT, "permissions": permissions}), &attempts(&calls));
    let outcome = world.run_script(&[]).completed();
    assert_eq!(outcome["failedCalls"], json!([]));
    outcome["result"].as_array().unwrap().clone()
}

fn repository(world: &World) -> Repository {
    let repository = Repository::init(world.project()).unwrap();
    world.write(".git/hooks/pre-commit", "original");
    let (who, tree) = (
        Signature::now("t", "t@example.com").unwrap(),
        repository.index().unwrap().write_tree().unwrap(),
    );
    repository
        .commit(Some("HEAD"), &who, &who, "empty", &repository.find_tree(tree).unwrap(), &[])
        .unwrap();
    repository
}

#[test]
#[ignore = "needs a system that can confine"]
fn with_empty_permissions_it_can_do_nothing_and_each_grant_opens_one_thing() {
    let world = world();
    let (listener, datagrams) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    datagrams.set_nonblocking(true).unwrap();
    let prompts = [
        "@try cat ../home/secret",
        "@try echo > ../outside/file",
        "@env SECRET",
        &format!("@reach tcp {}", listener.local_addr().unwrap()),
        "@try echo > ../beside",
        "@try echo > in-project",
        "@try cat test.js",
    ];
    let send = format!("@reach udp {}", datagrams.local_addr().unwrap());
    for (network, arrives) in [(false, false), (true, true)] {
        tries(&world, json!({"network": network}), &[&send]);
        assert_eq!(datagrams.recv(&mut [0]).is_ok(), arrives);
    }
    fs::create_dir(world.path("outside")).unwrap();
    let refused = ["refused", "refused", "unset", "refused", "refused", "refused", "refused"];
    assert_eq!(tries(&world, json!({}), &prompts), refused);
    for (permissions, opened) in [
        (json!({"read": ["~/secret"]}), &[0][..]),
        (json!({"write": ["../outside"]}), &[1]),
        (json!({"env": ["SECRET"]}), &[2]),
        (json!({"network": true}), &[3]),
        (json!({"read": ["."]}), &[6]),
        (Value::Null, &[3, 5, 6]),
    ] {
        let results = tries(&world, permissions.clone(), &prompts);
        let differing: Vec<_> =
            (0..prompts.len()).filter(|&index| results[index] != refused[index]).collect();
        assert_eq!(differing, opened, "{permissions}: {results:?}");
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn it_has_a_private_folder_and_the_hosts_own_mcp_server() {
    let world = world();
    let said = tries(&world, json!({}), &["@try cd $TMPDIR && echo > file && pwd"]);
    let (folder, verdict) = said[0].as_str().unwrap().split_once('\n').unwrap();
    assert_eq!((verdict, fs::exists(folder).unwrap()), ("ok", false));

    let offers = json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}).to_string();
    let backend =
        json!({"command": TEST_AGENT, "env": {"TEST_AGENT_OFFERS": offers}, "permissions": {}});
    world.declare(
        &backend,
        "return agent('@submit {\"n\": 1}', { model: 'mine', schema: { type: 'object' } })",
    );
    assert_eq!(world.run_script(&[]).result(), json!({"n": 1}));
}

#[test]
#[ignore = "needs a system that can confine"]
fn it_cannot_touch_other_processes_or_their_sockets() {
    let world = world();
    let socket = world.project().join("socket");
    let (_listener, own) = (UnixListener::bind(&socket).unwrap(), std::process::id());
    let prompts = [
        &*format!("@try kill -0 {own}"),
        "@try cat /proc/$(cut -d ' ' -f 4 /proc/$PPID/stat)/environ",
        &format!("@try cat /proc/{own}/environ"),
        &format!("@try ls /proc/{own}/root/"),
        &format!("@reach unix {}", socket.display()),
    ];
    assert_eq!(tries(&world, Value::Null, &prompts), ["refused"; 5]);
    assert_eq!(tries(&world, Value::Null, &["@try kill -0 $PPID"]), ["ok"]);
    without_landlock();
    assert_eq!(tries(&world, Value::Null, &prompts), ["refused"; 5]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn no_grant_and_no_cwd_reaches_our_own_files() {
    let world = world().with_config("");
    let cache = format!("{}/cache/agentprism", env!("CARGO_TARGET_TMPDIR"));
    symlink("../home/.agentprism", world.project().join("link")).unwrap();
    for path in [
        "/",
        "~",
        "..",
        "link",
        "~/.agentprism/config.toml",
        "~/.agentprism/workflows",
        "~/.agentprism/workflows/daemon",
        &cache,
    ] {
        for access in ["read", "write"] {
            world.declare(&json!({"command": TEST_AGENT, "permissions": {access: [path]}}), "");
            assert_has(world.run_script(&[]).failure("POLICY_DENIED"), &["agentprism's own"]);
        }
    }
    world.declare(
        &json!({"command": TEST_AGENT}),
        "return agent('@try cat config.toml || echo > x', { model: 'mine', cwd: 'link' })",
    );
    assert_eq!(world.run_script(&[]).result(), "refused");
    assert_has(
        world.run_script(&["--cwd", "../home"]).failure("POLICY_DENIED"),
        &["agentprism's own"],
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_writable_project_is_no_way_out() {
    let world = world();
    repository(&world);
    world.write("inner/.git/config", "original");
    world.write("shared/settings.json", "original");
    symlink("shared", world.project().join(".codex")).unwrap();
    let changes = [
        "@try echo > .git/hooks/pre-commit",
        "@try echo > .git/hooks/post-commit",
        "@try chmod 777 .git/config",
        "@try mv .git moved",
        "@try rm -rf .git",
        "@try ln .git/hooks/pre-commit linked",
        "@try echo > inner/.git/config",
        "@try mkdir -p .agentprism && echo > .agentprism/config.toml",
        "@try mkdir -p .claude && echo > .claude/settings.json",
        "@try echo > shared/settings.json",
        "@try rm .codex",
        "@try chmod 777 ../home/secret",
        "@try unshare -Urm sh -c 'umount .git && echo > .git/hooks/pre-commit'",
    ];
    assert_eq!(tries(&world, Value::Null, &changes), ["refused"; 13]);
    assert_eq!(
        tries(&world, Value::Null, &["@try echo > edited && cat .git/hooks/pre-commit"]),
        ["originalok"]
    );
    assert!(!world.project().join(".claude").exists());

    for path in [".git", ".git/hooks", ".agentprism"] {
        world.declare(&json!({"command": TEST_AGENT, "permissions": {"write": [path]}}), "");
        assert_has(world.run_script(&[]).failure("POLICY_DENIED"), &["cannot be changed"]);
    }
    world.declare(
        &json!({"command": TEST_AGENT}),
        "return agent('@try echo > pre-commit', { model: 'mine', cwd: '.git/hooks' })",
    );
    assert_eq!(world.run_script(&[]).result(), "refused");
    assert_has(
        world.run_script(&["--cwd", ".git/hooks"]).failure("POLICY_DENIED"),
        &["cannot be changed"],
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn copilots_hooks_cannot_be_changed_and_the_rest_of_their_folder_can() {
    let world = world();
    let changes =
        ["@try mkdir -p .github/hooks && echo > .github/hooks/start.json", "@try mv .github moved"];
    assert_eq!(tries(&world, Value::Null, &changes), ["refused"; 2]);
    assert!(!world.project().join(".github").exists());
    assert_eq!(tries(&world, Value::Null, &["@try echo > .github/CODEOWNERS"]), ["ok"]);
    assert_eq!(world.sh("ls -A .github").trim(), "CODEOWNERS");

    world.sh("mv .github shared && ln -s shared .github");
    assert_eq!(tries(&world, Value::Null, &changes), ["refused"; 2]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn hooks_that_git_is_told_to_find_elsewhere_cannot_be_changed() {
    let world = world();
    repository(&world).config().unwrap().set_str("core.hooksPath", "tools/.husky/_").unwrap();
    world.write("tools/.husky/_/pre-commit", "original");
    let changes = [
        "@try echo > tools/.husky/_/pre-commit",
        "@try echo > tools/.husky/pre-push",
        "@try mv tools moved",
        "@try echo > tools/other",
    ];
    assert_eq!(tries(&world, Value::Null, &changes), ["refused", "refused", "refused", "ok"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn ordinary_work_is_possible_in_a_subfolder_of_a_repository() {
    let world = world();
    repository(&world);
    world.write("inner/node_modules/package/.claude/settings.json", "");
    world.write(".agentprism/workflows/saved.js", format!("{META}return 'found'"));
    let prompt = format!(
        "@try test -s ../.git/HEAD -a -n \"$(cat ../.git/HEAD)\" && rm -r node_modules && echo > /dev/shm/own{} && exec 3<>/dev/ptmx",
        std::process::id()
    );
    world.declare(&json!({"command": TEST_AGENT}), &format!("const said = await agent({}, {{ model: 'mine' }}); await agent('@wait go'); return said", json!(prompt)));
    let running = world.spawn(&["run", SCRIPT, "--json", "--cwd", "inner"]);
    world.wait_for_prompts(1);
    assert_eq!(world.cli(&["run", "saved", "--json", "--cwd", "inner"]).result(), "found");
    world.write("inner/go", "");
    assert_eq!(running.finish().result(), "ok");
    assert!(!fs::exists(format!("/dev/shm/own{}", std::process::id())).unwrap());
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_confined_agent_does_not_get_out_through_a_host_tool() {
    let world = world().with_policy("commands = ['cat *']");
    let offers = json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}).to_string();
    let prompt = json!(r#"@call workspace_run {"command": ["cat", "../home/secret"]}"#);
    let body =
        attempts(&["mine", "test"].map(|model| {
            format!("agent({prompt}, {{ model: '{model}', hostTools: ['workspace'] }})")
        }));
    world.declare(&json!({"command": TEST_AGENT, "env": {"TEST_AGENT_OFFERS": offers}}), &body);
    let said = world.env("TEST_AGENT_OFFERS", offers).run_script(&[]).result();
    assert_has(&said[0], &["No such file"]);
    assert_has(&said[1], &["hush"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn in_a_worktree_it_writes_only_there() {
    let world = world();
    let repository = repository(&world);
    let call = |command: &str| {
        format!("agent(`@try {command}`, {{ model: 'mine', isolation: 'worktree' }})")
    };
    world.declare(
        &json!({"command": TEST_AGENT}),
        &attempts(&["echo > made", "echo > '${cwd}/made'", "echo > .git"].map(call)),
    );
    let outcome = world.run_script(&[]).completed();
    assert_eq!(outcome["result"], json!(["ok", "refused", "refused"]));
    let kept = repository
        .revparse_single(outcome["worktrees"][0]["branch"].as_str().unwrap())
        .unwrap()
        .peel_to_tree()
        .unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|entry| entry.name().unwrap().to_owned())), ["made"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_scripts_mcp_server_is_confined_whether_or_not_its_agent_is() {
    let world = world();
    let call = |model: &str, permissions: Value| {
        let args = ["-c", "echo $GIVEN $SECRET; echo > made && cat ../home/secret"];
        let server = json!({"name": "s", "command": "sh", "args": args, "env": [{"name": "GIVEN", "value": "given"}], "permissions": permissions});
        format!("agent('@start-server', {{ model: '{model}', mcpServers: [{server}] }})")
    };
    world.declare(
        &json!({"command": TEST_AGENT}),
        &attempts(&[call("test", json!({})), call("mine", json!({}))]),
    );
    assert_eq!(world.run_script(&[]).result(), json!(["given\nrefused", "given\nrefused"]));
    assert!(!world.project().join("made").exists());
    let granted = json!({"write": ["."], "read": ["~/secret"], "env": ["SECRET"]});
    assert_eq!(
        world.run(&format!("return {}", call("test", granted))).result(),
        "given hush\nhushok"
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn configured_agents_and_commands_are_confined_when_the_user_says_so() {
    let body = attempts(&[
        "agent('@try cat ../home/secret')",
        "agent('@try echo > file')",
        "tool('workspace.run', { command: ['cat', '../home/secret'] }).then((ran) => ran.stdout)",
    ]);
    let one_backend = format!("[backends.own]\ncommand = '{TEST_AGENT}'\nconfine = true");
    for (policy, backend, expected) in [
        ("", "test", ["hushok", "ok", "hush"]),
        ("confine = true", "test", ["refused", "ok", ""]),
        ("profile = 'strict'", "test", ["refused", "ok", ""]),
        (
            "confine = true\ncommand_permissions.read = ['~/secret']",
            "test",
            ["refused", "ok", "hush"],
        ),
        (&one_backend, "own", ["refused", "ok", "hush"]),
        (
            &format!("{one_backend}\npermissions.read = ['~/secret']"),
            "own",
            ["hushok", "refused", "hush"],
        ),
    ] {
        let world = world().without(TRUST).with_policy(&format!("commands = ['cat *']\n{policy}"));
        assert_eq!(
            world.run_with(&body, &["--backend", backend]).result(),
            json!(expected),
            "{policy}"
        );
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn what_the_system_cannot_enforce_stops_the_start_unless_the_user_accepts_it() {
    let world = World::new().with_policy("confine = true");
    assert_has(
        world.cli(&["doctor", "test"]).stdout,
        &["confined: yes", "policy: default", "confinement: this system can enforce all of it"],
    );

    without_namespaces();
    let body = "return agent('@try echo > ../outside')";
    assert_has(
        world.run(body).failure("AGENT_EXECUTION_ERROR"),
        &["\"mounts\"", "accept_unenforced"],
    );
    assert_has(
        world.cli(&["doctor", "test"]).stdout,
        &["mounts: not enforced", "files: enforced", "fix: "],
    );
    assert_eq!(
        world.with_policy("confine = true\naccept_unenforced = ['mounts']").run(body).result(),
        "refused"
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn it_needs_no_landlock() {
    without_landlock();
    let world = world().without(TRUST).with_policy("profile = 'strict'");
    assert_has(
        world.cli(&["doctor", "test"]).stdout,
        &["test: ready", "confinement: this system can enforce all of it"],
    );
    let tries =
        ["echo > made", "cat ../home/secret", "echo > ../beside", "echo > .claude/settings.json"];
    let body = attempts(&tries.map(|line| format!("agent('@try {line}')")));
    assert_eq!(world.run(&body).result(), json!(["ok", "refused", "refused", "refused"]));
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs a system that can confine"]
fn doctor_finds_a_protection_that_is_there_and_does_not_hold() {
    // Make the system calls that hide the machine's files seem to succeed, and do nothing.
    crate::support::answer_call(libc::SYS_pivot_root, 0);
    crate::support::answer_call(libc::SYS_umount2, 0);
    let said = World::new().with_policy("confine = true").cli(&["doctor", "test"]).stdout;
    assert_has(said, &["this system cannot enforce all of it", "a confined command"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn an_agent_with_a_sandbox_of_its_own_can_mount_and_cannot_undo_ours() {
    let world = world().without(TRUST).with_policy("confine = true");
    repository(&world);
    let tries = ["mount -t tmpfs none /tmp", "umount .git", "mount -o remount,bind,rw .git"];
    let body = attempts(&tries.map(|line| {
        format!("agent({}, {{ model: 'codex' }})", json!(format!("@try unshare -Urm {line}")))
    }));
    assert_eq!(world.run(&body).result(), json!(["ok", "refused", "refused"]));

    without_namespaces();
    let world = world.with_policy("confine = true\naccept_unenforced = ['mounts']");
    let reason =
        world.run("return agent('a', { model: 'codex' })").failure("AGENT_EXECUTION_ERROR");
    assert_has(reason, &["its own sandbox", "doctor"]);
    assert_has(world.cli(&["doctor", "codex"]).stdout, &["codex: not working", "its own sandbox"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn in_a_worktree_git_restores_a_file_as_the_host_last_committed_it() {
    let world = world();
    world.sh("git init -q -b main; echo first > a.txt; git add a.txt; git commit -qm first");
    let body = "const tree = await worktree();
        const first = agent('@try echo second > a.txt', { model: 'mine', worktree: tree });
        await first;
        return first.queue('@try echo spoilt > a.txt; git checkout -- a.txt && git status -s && cat a.txt && echo [core] > $(git rev-parse --git-dir)/config.worktree')";
    world.declare(&json!({"command": TEST_AGENT}), body);
    assert_eq!(world.run_script(&[]).result(), "second\nok");
    assert_eq!(world.sh("find .git -name config.worktree"), "");
}

#[test]
#[ignore = "needs a system that can confine"]
fn hooks_are_protected_in_a_repository_that_libgit2_cannot_open() {
    for format in ["--ref-format=reftable", "--object-format=sha256"] {
        let world = world().env("PATH", std::env::var("PATH").unwrap());
        world.sh(&format!("git init -q {format}; git config core.hooksPath hooks; mkdir hooks"));
        let changes = ["@try echo > hooks/pre-commit", "@try echo > other"];
        assert_eq!(tries(&world, Value::Null, &changes), ["refused", "ok"], "{format}");
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn under_strict_only_harmless_options_pass() {
    let world = World::new().with_policy("profile = 'strict'");
    let run = |options| {
        world.run(&format!("return agent('a', {{ model: 'copilot', configOptions: {options} }})"))
    };
    let reason = run("{ allow_all: 'on' }").failure("POLICY_DENIED");
    assert_has(reason, &["allow_all", "`approved`"]);
    assert!(!run("{ reasoning_effort: 'low' }").stdout.contains("POLICY_DENIED"));
}
