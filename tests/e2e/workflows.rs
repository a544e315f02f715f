//! The built-in workflows, and the commands `workflows` and `new`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{META, McpClient, World, assert_has, repository_file};

const BUILT_IN: [&str; 4] = ["code-review", "cross-review", "fix-loop", "migration"];

fn world() -> World {
    World::new().with_read_only_default()
}

pub fn listed(world: &World) -> Value {
    world.cli(&["workflows", "--json"]).json()
}

pub fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[test]
fn every_example_is_built_in_and_runs_to_its_end_or_its_checkpoint() {
    let world = world();
    let files = repository_file("examples").read_dir().unwrap().map(|it| it.unwrap().file_name());
    let mut examples: Vec<_> = files
        .filter_map(|it| Some(it.to_str()?.strip_suffix(".workflow.js")?.to_owned()))
        .collect();
    examples.sort();
    assert_eq!(names(&listed(&world)), examples);
    for name in BUILT_IN {
        let outcome = world.cli(&["run", name, "--mock", "--json"]).json();
        let has_ended = outcome["status"] == "completed" && outcome["failures"].is_null();
        assert!(has_ended || outcome["pauseReason"] == "checkpoint_required", "{outcome}");
    }
    assert!(
        world.run_with("return workflow('code-review')", &["--mock"]).result()["reviewed"]
            .is_array()
    );
}

#[test]
fn a_slip_in_an_arg_of_the_code_review_is_refused_with_the_right_name() {
    let world = world();
    let ran = world.cli(&["run", "code-review", "--json", "--args", r#"{"bsae": "main"}"#]);
    assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["bsae", "Did you mean \"base\"?"]);
    assert!(world.agent_log().is_empty());
}

#[test]
fn a_test_command_may_be_a_line_unless_it_needs_a_shell() {
    let world = world();
    let run = |arg| world.cli(&["run", "fix-loop", "--mock", "--json", "--arg", arg]);
    for arg in ["test= npm  test", r#"test=["npm", "test"]"#] {
        assert_has(&run(arg).json()["warnings"], &[r#"commands = [\"npm test\"]"#]);
    }
    assert_has(run("test=make && make test").failure("SCRIPT_ERROR"), &["not run by a shell"]);
}

#[test]
fn a_test_command_that_the_policy_lacks_is_found_before_any_agent_is_paid() {
    let world = world().env("PATH", "/usr/bin:/bin");
    world.sh("git init -q; git commit -qm first --allow-empty");
    for name in ["fix-loop", "migration"] {
        let refusal =
            world.cli(&["run", name, "--json", "--arg", "test=true"]).failure("POLICY_DENIED");
        assert_has(refusal, &[r#"policy.commands = ["true"]"#]);
    }
    assert!(world.prompts().is_empty());
}

#[test]
fn a_workflow_that_changes_code_starts_from_the_files_that_the_user_sees() {
    let world = world().env("PATH", "/usr/bin:/bin").with_config("policy.commands = ['sh -c *']");
    world
        .sh("git init -q; echo old > a.txt; git add a.txt; git commit -qm first; echo new > b.txt");
    let test = json!(["sh", "-c", format!("cat *.txt > {}", world.path("seen").display())]);
    let seen = |name: &str, flags: &[&str]| {
        world.cli(&[&["run", name, "--arg", &format!("test={test}")], flags].concat());
        world.sh("cat ../seen; rm ../seen")
    };
    assert_has(world.cli(&["run", "fix-loop", "--json"]).paused("checkpoint_required"), &["b.txt"]);
    world.write("a.txt", "edited\n");
    for name in ["fix-loop", "migration"] {
        world.forget_prompts();
        assert_has(world.cli(&["run", name, "--json"]).paused("checkpoint_required"), &["a.txt"]);
        assert_eq!(world.prompts(), [""; 0]);
        assert_eq!(seen(name, &["--answer", "base=\"working\""]), "edited\nnew", "{name}");
    }
    assert_eq!(seen("fix-loop", &["--answer", "base=\"HEAD\""]), "old");
    assert_eq!(seen("fix-loop", &["--arg", "base=HEAD"]), "old");
    assert_eq!(seen("fix-loop", &["--arg", "base=working"]), "edited\nnew");
    let rehearsed = world.cli(&["run", "fix-loop", "--arg", "base=working", "--mock", "--json"]);
    assert_eq!(rehearsed.completed()["warnings"], json!([]));
}

#[test]
fn the_examples_do_not_pass_over_work_that_their_first_agent_set_apart() {
    let world = world().env("PATH", "/usr/bin:/bin");
    world.sh("git init -q; git commit -qm first --allow-empty");
    let result = |name: &str, answers: Value, flags: &[&str]| {
        let answers = answers.to_string();
        world.cli(&[&["run", name, "--json", "--mock-answers", &answers], flags].concat()).result()
    };
    let review = result("code-review", json!({"survey": {"leftOut": ["vendor"]}}), &[]);
    assert_eq!(review["notReviewed"], json!(["vendor"]));
    let plan = json!({"plan": {"preparation": ["Bump it"], "batches": []}});
    assert_ne!(
        result("migration", plan, &["--answer", "approve=true"])["status"],
        "nothing to migrate"
    );
}

#[test]
fn a_review_of_a_base_that_does_not_exist_fails_before_any_agent_is_paid() {
    let world = world().env("PATH", "/usr/bin:/bin");
    world.sh("git init -qb main; git commit -qm first --allow-empty");
    for name in ["code-review", "cross-review"] {
        let ran = world.cli(&["run", name, "--arg", "base=master", "--json"]);
        assert_eq!(ran.code, Some(1));
        assert_has(ran.json(), &["master", "names no commit"]);
    }
    assert_eq!(world.prompts(), [""; 0]);
}

#[test]
fn a_worktree_names_the_edits_that_it_lacks_as_they_were_when_it_was_made() {
    let world = world().env("PATH", "/usr/bin:/bin");
    world.write("sub/kept.txt", "kept");
    world.sh("git init -q; echo a > a.txt; echo b > b.txt; git add .; git commit -qm first");
    world.sh("echo edited > a.txt; echo new > new.txt");
    let body = "const [head, own] = [await worktree(), await worktree({ base: 'working' })];
        await agent('@once failed @crash', { retries: 0 });
        return [head.missingEdits, own.missingEdits, Object.keys(head)]";
    let expected = json!([["a.txt", "new.txt"], [], ["path", "branch", "base"]]);
    world.write("sub/s.js", format!("{META}{body}"));
    let ran = world.cli(&["run", "sub/s.js", "--cwd", "sub", "--json", "--allow-failures"]);
    assert_eq!(ran.json()["result"], expected);
    world.sh("echo edited > b.txt");
    assert_eq!(world.resume(&["--retry-failed"]).json()["result"], expected);
}

#[test]
fn changes_that_git_cannot_list_do_not_pass_for_none() {
    let world = world().env("PATH", "/usr/bin:/bin");
    world.sh("git init -q; git commit -qm first --allow-empty; echo damaged > .git/index");
    let failure = world.run("await worktree()").failure("WORKTREE_ERROR");
    assert_has(failure, &["cannot list your uncommitted changes", "index"]);
    let outcome = world.run("await agent('@echo hi', { isolation: 'worktree' })").completed();
    assert_has(&outcome["warnings"], &["cannot list your uncommitted changes"]);
}

#[test]
fn the_first_run_of_the_tests_is_reported_and_has_no_worktree_of_its_own() {
    let world = world().env("PATH", "/usr/bin:/bin").with_config("policy.commands = ['false']");
    world.sh("git init -q; git commit -qm first --allow-empty");
    for name in ["fix-loop", "migration"] {
        let ran = world.cli(&["run", name, "--arg", "test=false"]);
        assert_has(&ran.stderr, &["before any change, `false` fails"]);
    }
    assert_eq!(world.sh("git worktree list").lines().count(), 3);
}

#[test]
fn a_rehearsal_of_the_fix_loop_passes() {
    let result = world().cli(&["run", "fix-loop", "--mock", "--json"]).result();
    assert_eq!((&result["status"], &result["tests"]["passed"]), (&json!("passes"), &json!(true)));
}

#[test]
fn a_word_that_is_no_flag_points_to_the_args() {
    for word in ["--test", "test=npm"] {
        assert_has(
            world().cli(&["run", "fix-loop", word]).usage_error(),
            &["--arg KEY=VALUE", "--mock"],
        );
    }
}

#[test]
fn an_exact_copy_of_an_example_runs_anywhere_unless_its_helper_was_edited() {
    let (world, example) = (world(), repository_file("examples/code-review.workflow.js"));
    let run = |path: &str| world.cli(&["run", path, "--mock", "--json"]);
    run(example.to_str().unwrap()).completed();
    world.write("../copy/review.js", fs::read(example).unwrap());
    run("../copy/review.js").completed();
    world.write("../copy/lib/schemas.js", "export const edited = true");
    assert_has(
        run("../copy/review.js").failure("SCRIPT_VALIDATION_ERROR"),
        &["outside the project"],
    );
}

#[test]
fn a_saved_workflow_wins_and_the_list_shows_args_and_problems_but_no_helper() {
    let world = world();
    world.write(".agentprism/workflows/code-review.js", format!("{META}return 'mine'"));
    world.write(".agentprism/workflows/broken.ts", format!("{META}\nreturn ("));
    world.write(
        ".agentprism/workflows/helper.js",
        "// No export const meta here\nexport const a = 1",
    );
    world.write(".agentprism/workflows/fix-loop.js", "export const a = 1");
    assert_eq!(world.cli(&["run", "code-review", "--json"]).result(), "mine");

    let list = listed(&world);
    assert_eq!(names(&list), [&["broken"], &BUILT_IN[..]].concat());
    assert_has(&list[0]["problem"], &["broken.ts:3"]);
    assert_eq!(
        (&list[1]["source"], &list[2]["source"]),
        (&json!(".agentprism/workflows/code-review.js"), &json!("built-in"))
    );
    assert_eq!(list[3]["args"]["properties"]["attempts"]["default"], 3);
    assert_has(
        world.cli(&["workflows"]).stdout,
        &["fix-loop (built-in)", "--arg attempts=<integer>", "[default: 3]"],
    );

    let reply = McpClient::connect(&world)
        .workflow(json!({"action": "list", "projectDir": world.project()}));
    assert_eq!(reply["structuredContent"]["workflows"], list);
    assert_has(&reply["content"], &["attempts?: integer = 3"]);
}

#[test]
fn a_meta_in_a_comment_neither_makes_a_workflow_nor_names_one() {
    let world = world();
    let old = "// export const meta = { name: 'code-review' }\n";
    world.write(".agentprism/workflows/helper.js", format!("{old}export const a = 1"));
    let mine = format!("{old}/* https://example.com */ {META}return 'mine'");
    world.write(".agentprism/workflows/mine.js", mine);
    let all = listed(&world);
    assert_eq!(
        names(&all).into_iter().filter(|it| !BUILT_IN.contains(it)).collect::<Vec<_>>(),
        ["mine"]
    );
    assert_ne!(world.cli(&["run", "code-review", "--mock", "--json"]).json()["result"], "mine");
}

#[test]
fn a_new_script_runs_as_it_is_and_after_an_edit_and_is_never_overwritten() {
    let world = world();
    for (given, name, file) in
        [("ask", "ask", "ask.workflow.js"), ("问 it.ts", "问 it", "问 it.workflow.ts")]
    {
        let path = format!(".agentprism/workflows/{file}");
        assert_eq!(world.cli(&["new", given]).stdout.trim(), path);
        let outcome = world.cli(&["run", name, "--json", "--mock"]).completed();
        assert_eq!(outcome["workflowName"], name);
        let text = fs::read_to_string(world.project().join(&path)).unwrap();
        assert!(text.starts_with("/// <reference path=\"agentprism.d.ts\" />"), "{text}");
        world.write(
            &path,
            text.replace(", readOnly: true", "").replace("return answer", "return [answer]"),
        );
        assert_has(world.cli(&["new", name]).usage_error(), &[file, "exists"]);
        assert_eq!(
            world.cli(&["run", name, "--json", "--arg", "question=@echo hi"]).result(),
            json!(["hi"])
        );
    }
    let types = fs::read_to_string(world.project().join(".agentprism/workflows/agentprism.d.ts"));
    assert_eq!(types.unwrap(), world.cli(&["types"]).stdout);
    for bad in ["../out", "a/b", "a:b", "", "a\"b"] {
        assert_has(world.cli(&["new", bad]).usage_error(), &["cannot be a workflow's name"]);
    }
    assert_eq!(names(&listed(&world)).len(), 2 + BUILT_IN.len());
}

#[test]
fn a_copy_of_a_workflow_brings_its_imports_and_overwrites_none() {
    let world = world();
    let new = |name: &str, from: &str| world.cli(&["new", name, "--from", from]);
    assert_has(new("first", "code-review").stderr, &[".agentprism/workflows/lib/findings.js"]);
    for (name, from) in [("mine", "code-review"), ("fixes", "fix-loop"), ("second", "mine")] {
        assert_eq!(new(name, from).code, Some(0));
        assert_eq!(world.cli(&["run", name, "--mock", "--json"]).completed()["workflowName"], name);
    }
    world.write(".agentprism/workflows/lib/findings.js", "// mine");
    assert_has(new("cross", "cross-review").usage_error(), &["lib/findings.js", "another text"]);
    assert!(!world.project().join(".agentprism/workflows/cross.workflow.js").exists());
    assert_has(new("other", "code-reveiw").usage_error(), &["Did you mean \"code-review\"?"]);
}

#[test]
fn a_copy_has_its_new_name_and_its_old_dialect_or_is_refused() {
    let world = world();
    let new = |name: &str, from: &str| world.cli(&["new", name, "--from", from]);
    world.write(
        ".claude/workflows/old.js",
        "export const meta = { description: 'é', 'name': \"Bob's \\\"job\\\"\" }; return 1",
    );
    assert_eq!(new("copy", "old").code, Some(0));
    let outcome = world.cli(&["run", "copy", "--json"]).completed();
    assert_eq!((&outcome["workflowName"], &outcome["dialect"]), (&json!("copy"), &json!("claude")));

    world.write("src/lib.js", "");
    world.write("src/job.js", format!("import '../src/lib.js'\n{META}"));
    assert_has(new("job", "src/job.js").usage_error(), &["would not find"]);
    assert!(!world.project().join(".agentprism/workflows/job.workflow.js").exists());
}

#[test]
fn a_copy_is_refused_only_for_a_real_import_that_leaves_the_folder() {
    let world = world();
    let new = |name: &str, code: &str| {
        world.write("src/job.js", format!("{META}\n{code}"));
        world.cli(&["new", name, "--from", "src/job.js"])
    };
    world.write("src/one.js", "export const one = 1");
    world.write("src/lib/inside.js", "export { one } from '../one.js'");
    world.write("src/lib/outside.js", "export { one } from '../../src/one.js'");
    let mentions = "import { one } from './lib/inside.js' // Moved from '../old.js'.\n\
        return [one, \"import '../a.js'\"]";
    assert_eq!(new("kept", mentions).code, Some(0));
    assert_eq!(world.cli(&["run", "kept", "--json"]).result(), json!([1, "import '../a.js'"]));
    std::os::unix::fs::symlink("one.js", world.project().join("src/link.js")).unwrap();
    for code in [
        "import /* up */ '../src/one.js'",
        "import './../src/one.js'",
        "import './lib/outside.js'",
        "import './link.js'",
    ] {
        assert_has(new("refused", code).usage_error(), &["would not find"]);
    }
}

#[test]
fn a_copy_of_a_fenced_script_runs_and_one_of_typescript_is_not_called_javascript() {
    let world = world();
    world.write("fenced.ts", format!("\n```ts\n{META}\nreturn 1 as number\n```\n"));
    assert_has(world.cli(&["new", "copy.js", "--from", "fenced.ts"]).usage_error(), &["copy.ts"]);
    assert_eq!(world.cli(&["new", "copy", "--from", "fenced.ts"]).code, Some(0));
    assert_eq!(world.cli(&["run", "copy", "--json"]).result(), 1);
}

#[test]
fn the_mcp_list_has_the_runs_even_if_the_project_cannot_be_read() {
    let world = world();
    world.run("return 1").completed();
    world.write(".agentprism/config.toml", "polcy = 1");
    let reply = McpClient::connect(&world)
        .workflow(json!({"action": "list", "projectDir": world.project()}));
    let listed = &reply["structuredContent"];
    assert_eq!(listed["runs"][0]["status"], "completed", "{reply}");
    assert_has(&listed["note"], &["config.toml", "polcy"]);
}

#[test]
fn a_copy_is_renamed_whatever_comments_surround_its_name() {
    let world = world();
    let script = |name: &str| {
        format!(
            "// name: 'a'\nexport const meta = {{ about: {{ name: 'b' }}, description: 'c',\n\
             name /* 'd' */ : // 'e'\n\"{name}\" }}"
        )
    };
    world.write("old.js", script("old"));
    assert_eq!(world.cli(&["new", "copy", "--from", "old.js"]).code, Some(0));
    let copy = world.project().join(".agentprism/workflows/copy.workflow.js");
    let text = fs::read_to_string(copy).unwrap();
    assert!(text.ends_with(&script("copy")), "{text}");
}
