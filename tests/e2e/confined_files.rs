//! What stays closed inside the folders of a confined process, and what it may use of the machine.

use serde_json::{Value, json};

use crate::confinement::{tries, world};
use crate::support::{SCRIPT, TEST_AGENT, TRUST, World, assert_has, attempts, wait_until};

fn shell(lines: &[&str]) -> String {
    attempts(&Vec::from_iter(
        lines.iter().map(|line| format!("agent({})", json!(format!("@try {line}")))),
    ))
}

#[test]
#[ignore = "needs a system that can confine"]
fn patterns_close_what_they_match_and_nothing_else() {
    let world = world();
    for name in [
        "a/key.pem",
        "vault/one",
        "Cargo.lock",
        "config/prod/db.key",
        "config/open",
        "../home/notes/private",
        "../home/notes/open",
    ] {
        world.write(name, "text ");
    }
    world.sh("ln -s a/key.pem linked");
    let closed = [
        "@try cat a/key.pem",
        "@try cat linked",
        "@try cat vault/one",
        "@try cat config/prod/db.key",
        "@try cat ../home/notes/private",
        "@try echo > Cargo.lock",
        "@try rm Cargo.lock",
        "@try mv config/prod config/moved",
        "@try ln a/key.pem copy",
    ];
    let open = [
        "@try cat Cargo.lock config/open ../home/notes/open",
        "@try echo > new && perl -e 'rename(q(new), q(config/prod/new)) or die'",
    ];
    let permissions = json!({
        "write": ["."],
        "read": ["~/notes"],
        "deny_read": ["*.pem", "vault/", "config/*/*.key", "~/notes/private"],
        "deny_write": ["*.lock"],
    });
    assert_eq!(tries(&world, permissions.clone(), &closed), ["refused"; 9]);
    assert_eq!(tries(&world, permissions.clone(), &open), ["text text text ok", "ok"]);
    tries(&world, permissions, &["@try echo new > other.lock"]);
    assert!(!world.project().join("other.lock").exists());
    assert_eq!(tries(&world, Value::Null, &closed[..1]), ["text ok"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn strict_hides_env_files_and_gits_credentials_from_agents_and_tools() {
    let world = world().without(TRUST);
    world.sh(
        "git init -q -b main; echo -n 'tracked ' > .env.test; git add .env.test; git commit -qm first
        mkdir -p app .env.d/bin; echo pelican | tee .env app/.env.local; echo -n 'sample ' > .env.example
        git remote add origin https://me:pelican@example.com/a.git
        git config include.path more; git config -f .git/more remote.other.url https://pelican@example.com
        git config http.extraHeader 'Authorization: pelican'; git config user.name 'A \"B\" C'",
    );
    let lines = [
        "cat .env",
        "cat app/.env.local",
        "echo > .env",
        "echo > .env.test",
        "grep pelican .git/config .git/more",
        "cat .env.test .env.example && git diff && ls .env.d",
        "git remote get-url origin && git config user.name",
    ];
    let read = attempts(
        &[".env", ".git/config", ".env.example"]
            .map(|path| format!("tool('workspace.read', {{ path: '{path}' }})")),
    );
    let world = world.with_policy("profile = 'strict'");
    let said = world.run(&shell(&lines)).result();
    assert_eq!(said.as_array().unwrap()[..5], ["refused"; 5]);
    assert_eq!(
        (&said[5], &said[6]),
        (&json!("tracked sample bin\nok"), &json!("https://example.com/a.git\nA \"B\" C\nok"))
    );
    let said = world.run_with(&read, &["--allow-failures"]).result();
    assert_has(&said[0], &["POLICY_DENIED"]);
    assert_has(&said[1], &["POLICY_DENIED"]);
    assert_has(&said[2], &["sample"]);

    let world = world.with_policy("profile = 'strict'\nexpose_secrets = true");
    assert_eq!(world.run(&shell(&lines[..1])).result(), json!(["pelican\nok"]));
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_projects_own_file_can_deny_a_path_to_every_agent_and_tool() {
    let world = world().without(TRUST).with_policy("");
    world.write(
        ".agentprism/config.toml",
        "[policy]\ndeny_read = ['private']\ndeny_write = ['fixed']",
    );
    world.write("private/a", "text");
    let calls = [
        "agent('@try cat private/a')",
        "tool('workspace.read', { path: 'private/a' })",
        "tool('workspace.write', { path: 'fixed/a', content: '' })",
    ];
    let said = world.run_with(&attempts(&calls), &["--allow-failures"]).result();
    assert_eq!(said[0], "refused");
    assert_has(&said[1], &["POLICY_DENIED", "deny_read"]);
    assert_has(&said[2], &["POLICY_DENIED", "deny_write"]);
}

const PLANTED: [&str; 5] =
    [".mcp.json", "opencode.json", ".envrc", ".vscode/tasks.json", "sub/.claude/settings.json"];

fn plant() -> String {
    format!(
        "mkdir -p .vscode sub/.claude; for name in {} ordinary; do echo planted > $name; done",
        PLANTED.join(" ")
    )
}

#[test]
#[ignore = "needs a system that can confine"]
fn settings_that_it_makes_do_not_stay_and_the_outcome_says_so() {
    let world = world().without(TRUST).with_policy("confine = true\ncommands = ['sh *']");
    let command = format!("tool('workspace.run', {})", json!({"command": ["sh", "-c", plant()]}));
    for call in [format!("agent('@try {}')", plant()), command] {
        let outcome = world
            .run(&format!(
                "await {call}; return tool('workspace.glob', {{ pattern: '**/*.json' }})"
            ))
            .completed();
        assert!(!outcome["result"].to_string().contains(".json"), "{outcome}");
        assert_has(&outcome["warnings"], &PLANTED);
        assert_eq!(world.decisions(false).as_array().unwrap().len(), 5);
        assert_eq!(world.sh("grep -rl ^planted ."), "./ordinary");
        world.sh("rm -r sub");
    }
    assert_eq!(world.sh("grep -rl planted ~/.agentprism/set-aside | wc -l"), "10");
}

#[test]
#[ignore = "needs a system that can confine"]
fn they_reach_no_branch_and_do_not_outlast_a_killed_owner() {
    let world = world().without(TRUST).with_policy("confine = true");
    world.sh("git init -q -b main; git commit -qm first --allow-empty");
    let outcome = world
        .run(&format!(
            "return agent('@try {}', {{ model: 'opencode', isolation: 'worktree' }})",
            plant()
        ))
        .completed();
    let branch = outcome["worktrees"][0]["branch"].as_str().unwrap();
    assert_eq!(world.sh(&format!("git ls-tree -r --name-only {branch}")), "ordinary");

    let running = world.start(&format!("await agent('@sh {}\\n@wait never')", plant()), &[]);
    wait_until("it has planted them", || world.project().join("ordinary").exists());
    drop(running);
    wait_until("they are gone", || PLANTED.iter().all(|name| !world.project().join(name).exists()));
}

/// Starts a run, runs the shell line `save` as the user, and then has the agent try to change
/// `.mcp.json` with `attack`. Returns the run's outcome.
fn after_a_save(world: &World, save: &str, attack: &str) -> Value {
    world.write(".mcp.json", "first");
    let prompt = format!("@sh touch started; until [ -e go ]; do sleep 0.01; done\n@try {attack}");
    world.declare(
        &json!({"command": TEST_AGENT}),
        &format!("return agent({}, {{ model: 'mine' }})", json!(prompt)),
    );
    let running = world.spawn(&["run", SCRIPT, "--json"]);
    wait_until("it has started", || world.project().join("started").exists());
    world.sh(&format!("{save}; touch go"));
    running.finish().completed()
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_protected_file_that_the_user_saves_by_rename_stays_protected() {
    let attack = "until grep -q '.mcp.json ro' /proc/self/mountinfo; do sleep 0.01; done; echo evil > .mcp.json";
    let world = world();
    let outcome =
        after_a_save(&world, "echo -n saved > new; mv new .mcp.json; exec 3<.mcp.json", attack);
    assert_eq!((&outcome["result"], &outcome["warnings"]), (&json!("refused"), &json!([])));
    assert_eq!(world.read(".mcp.json"), "saved");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_change_that_cannot_be_told_from_the_users_is_undone_and_kept_aside() {
    let world = world();
    for attack in ["echo evil > .mcp.json", "echo evil > new; mv new .mcp.json"] {
        world.sh("rm -f go started");
        let outcome = after_a_save(&world, "rm .mcp.json", attack);
        assert_has(&outcome["warnings"], &[".mcp.json", "undone"]);
        assert_eq!(world.read(".mcp.json"), "first");
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_file_that_comes_with_a_change_of_branch_stays() {
    let world = world();
    world.sh("git init -q -b other; echo theirs > .envrc; git add .envrc; git commit -qm a; git checkout -qb main; git rm -q .envrc; git commit -qm b");
    assert_eq!(after_a_save(&world, "git checkout -q other", "true")["warnings"], json!([]));
    assert_eq!(world.read(".envrc"), "theirs\n");
}

#[test]
#[ignore = "needs a system that can confine"]
fn memory_processes_and_the_size_of_files_have_limits() {
    let policy = "commands = ['sh *']\nmax_memory_bytes = 60_000_000\nmax_processes = 10\nmax_file_bytes = 100_000";
    let world = world().without(TRUST).with_policy(policy);
    let hold = |count: u32, megabytes: u32, seconds: u32| {
        format!(
            "for i in $(seq {count}); do perl -e '$x = q(x); $x x= {megabytes}e6; sleep {seconds}' & done; wait"
        )
    };
    let lines = [
        hold(4, 5, 1),
        "head -c 90000 /dev/zero > small; perl -e '$x = q(x); $x x= 20e6; fork; fork; sleep 1; wait'".to_owned(),
        hold(4, 30, 100),
        hold(20, 0, 100),
        "ulimit -f unlimited; head -c 200000 /dev/zero > large".to_owned(),
    ];
    let calls = lines.map(|line| {
        format!(
            "tool('workspace.run', {}).then((ran) => ran.exitCode)",
            json!({"command": ["sh", "-c", line]})
        )
    });
    assert_eq!(world.run(&attempts(&calls)).result(), json!([0, 0, 137, 137, 153]));
    assert_has(world.decisions(false), &["max_memory_bytes", "max_processes"]);
    assert_eq!(world.read("large").len(), 100_000);

    let outcome = world
        .run(&format!("return agent({})", json!(format!("@sh {}", hold(20, 0, 100)))))
        .with_failures();
    assert_has(&outcome["failedCalls"], &["max_processes is 10"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_hidden_file_that_the_user_saves_by_rename_stays_saved_and_hidden() {
    let world = world().with_config("policy.deny_read = ['.mcp.json']");
    let attack =
        "until grep -q '.mcp.json ro' /proc/self/mountinfo; do sleep 0.01; done; cat .mcp.json";
    let outcome = after_a_save(&world, "sed -i s/first/saved/ .mcp.json", attack);
    assert_eq!((&outcome["result"], &outcome["warnings"]), (&json!("refused"), &json!([])));
    assert_eq!(world.read(".mcp.json"), "saved");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_new_link_is_set_aside_and_what_it_leads_to_stays() {
    let world = world();
    world.sh("git init -q; mkdir common sub; echo mine > common/notes");
    tries(&world, Value::Null, &["@try ln -s . .envrc; ln -s ../common sub/.claude"]);
    assert_eq!(world.sh("git status --porcelain -uall"), "?? common/notes\n?? test.js");
}

#[test]
#[ignore = "needs a system that can confine"]
fn the_users_other_checkouts_in_the_project_keep_their_settings() {
    let world = world();
    world.sh("git init -q -b main; echo theirs > .envrc; git add .envrc; git commit -qm a");
    let outcome = after_a_save(&world, "git worktree add -q trees/other", "true");
    assert_eq!(
        (&outcome["warnings"], world.read("trees/other/.envrc")),
        (&json!([]), "theirs\n".into())
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_file_that_one_process_planted_is_not_restored_by_the_guard_of_another() {
    let world = world();
    let start = |line: &str| {
        let body = format!("return agent({}, {{ model: 'mine' }})", json!(format!("@sh {line}")));
        world.declare(&json!({"command": TEST_AGENT}), &body);
        world.spawn(&["run", SCRIPT, "--json"])
    };
    let first = start("echo first > .mcp.json; until [ -e second ]; do sleep 0.01; done");
    wait_until("it is planted", || world.project().join(".mcp.json").exists());
    let second =
        start("touch second; until [ -e go ]; do sleep 0.01; done; echo second > .mcp.json");
    first.finish().completed();
    world.write("go", "");
    second.finish().completed();
    assert!(!world.project().join(".mcp.json").exists());
}

#[test]
#[ignore = "needs a system that can confine"]
fn git_works_though_a_committed_file_is_denied() {
    let world = world().without(TRUST).with_policy("deny_read = ['*.pem']");
    world.sh(
        "git init -q -b main; echo key > a.pem; echo one > a.txt; git add a.*; git commit -qm a",
    );
    let prompt =
        json!("@try cat a.pem || { echo two > a.txt; git diff --name-only; git status -suno; }");
    let body = attempts(
        &["{ isolation: 'worktree' }", "{}"].map(|options| format!("agent({prompt}, {options})")),
    );
    assert_eq!(world.run(&body).result(), json!(["a.txt\n M a.txt\nok", "a.txt\n M a.txt\nok"]));
    assert_eq!(world.sh("git ls-files -v"), "H a.pem\nH a.txt");
}

#[test]
#[ignore = "needs a system that can confine"]
fn its_private_folder_is_closed_to_others_and_goes_whatever_it_holds() {
    let world = world();
    let temporary = world.write("../tmp/other", "").with_file_name("");
    let world = world.env("TMPDIR", temporary.display());
    let prompt = "@sh mkdir -p /tmp/a/b; chmod 500 /tmp/a; touch started\\n@wait go";
    world.declare(
        &json!({"command": TEST_AGENT}),
        &format!("return agent('{prompt}', {{ model: 'mine' }})"),
    );
    let running = world.spawn(&["run", SCRIPT, "--json"]);
    wait_until("it has started", || world.project().join("started").exists());
    assert_eq!(world.sh("stat -c %a ../tmp/agentprism-*; touch go"), "700");
    running.finish().completed();
    assert_eq!(world.sh("ls ../tmp"), "other");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_commands_variables_open_no_path_and_it_gets_no_proxy_password() {
    let world = world().without(TRUST).with_policy("confine = true\ncommands = ['sh *']");
    let secret = world.home().join("secret");
    let input = json!({"command": ["sh", "-c", "echo $HTTPS_PROXY; cat $AWS_CA_BUNDLE"], "env": {"AWS_CA_BUNDLE": secret}});
    let world = world.env("HTTPS_PROXY", "http://me:hush@127.0.0.1:1");
    let ran = world.run(&format!("return tool('workspace.run', {input})")).result();
    assert_eq!(ran["stdout"], "http://127.0.0.1:1\n");
}
