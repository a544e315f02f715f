//! The workflows and agents of Claude Code's plugins.

use serde_json::{Value, json};

use crate::support::{META, World, assert_has};
use crate::workflows::{listed, names};

/// Writes a Claude Code plugin whose workflow returns what its agent `scanner` was told.
fn write_plugin(world: &World, folder: &str, role: &str) {
    world.write(&format!("{folder}/.claude-plugin/plugin.json"), r#"{"name": "audit"}"#);
    world.write(&format!("{folder}/agents/scanner.md"), format!("---\nname: scanner\nisolation: none\nskills: rules\n---\n{role} in ${{CLAUDE_PLUGIN_ROOT}}"));
    world.write(&format!("{folder}/skills/rules/SKILL.md"), "Mind the rules");
    world.write(&format!("{folder}/workflows/lib.js"), "export const agentType = 'audit:scanner'");
    let body = "import { agentType } from './lib.js'; return agent('@echo scanned', { agentType })";
    world.write(&format!("{folder}/workflows/scan.js"), format!("{META}{body}"));
}

fn assert_scans(world: &World, args: &[&str], role: &str) {
    world.forget_prompts();
    let outcome = world.cli(&[&["run", "--json"], args].concat()).completed();
    assert_eq!((&outcome["result"], &outcome["warnings"]), (&json!("scanned"), &json!([])));
    assert_has(&world.prompts()[0], &[role, "Mind the rules"]);
}

#[test]
fn a_script_finds_the_agents_of_its_own_plugin() {
    let world = World::new();
    write_plugin(&world, "../checkout", "Own role");
    assert_scans(
        &world,
        &["../checkout/workflows/scan.js"],
        &format!("Own role in {}", world.path("checkout").display()),
    );
}

#[test]
fn an_installed_plugin_gives_its_workflows_and_agents_where_it_is_enabled() {
    let world = World::new();
    let install = |installations: Value| {
        let list = json!({"version": 2, "plugins": {"audit@market": installations}});
        world.write("../home/.claude/plugins/installed_plugins.json", list.to_string());
    };
    for folder in ["user", "here", "elsewhere"] {
        write_plugin(&world, &format!("../{folder}"), &format!("Role of {folder}"));
    }
    let user = json!({"scope": "user", "installPath": world.path("user")});
    let project = |folder, project| json!({"scope": "project", "installPath": world.path(folder), "projectPath": project});
    install(json!([project("elsewhere", world.home()), user]));
    assert_scans(&world, &["audit:scan"], "Role of user");
    assert_has(json!(names(&listed(&world))), &["audit:scan"]);

    install(json!([user, project("here", world.project())]));
    world.write("parent.js", format!("{META}return workflow('audit:scan')"));
    assert_scans(&world, &["parent.js"], "Role of here");

    world.write("../here/agents/broken.md", "---\nname: broken");
    let unknown = |name| world.run(&format!("return agent('@echo a', {{ agentType: '{name}' }})"));
    assert_has(unknown("audit:other").failure("SCRIPT_VALIDATION_ERROR"), &["broken.md"]);
    assert_eq!(unknown("someone-else").result(), "a");

    world.write(".claude/settings.json", r#"{"enabledPlugins": {"audit@market": false}}"#);
    assert_has(world.cli(&["run", "audit:scan"]).usage_error(), &["no saved workflow"]);

    world.write(".claude/settings.json", "{,}");
    assert_has(world.cli(&["run", "audit:scan"]).usage_error(), &["settings.json:1"]);
    let as_child = world.run("return workflow('audit:scan')");
    assert_has(as_child.failure("SCRIPT_VALIDATION_ERROR"), &["settings.json:1"]);
    assert_eq!(unknown("role: reviewer").result(), "a");
}

#[test]
fn a_plugins_workflow_keeps_its_dialect_as_a_child_and_beside_a_broken_manifest() {
    let world = World::new();
    write_plugin(&world, "../audit", "Role");
    let stages = "(await pipeline([1], () => null, () => 'second stage'))[0]";
    let meta = "export const meta = { name: 'stages', description: 'd', model: 'test/none' };";
    world.write(
        "../audit/workflows/stages.js",
        format!("{meta}return [{stages}, await agent('@echo a')]"),
    );
    let list = json!({"plugins": {"audit@market": [{"installPath": world.path("audit")}]}});
    world.write("../home/.claude/plugins/installed_plugins.json", list.to_string());
    let both = world.run(&format!("return [await workflow('audit:stages'), {stages}]"));
    assert_eq!(both.result(), json!([[null, "a"], "second stage"]));

    world.write("../audit/.claude-plugin/plugin.json", "{,}");
    let alone = world.cli(&["run", "../audit/workflows/stages.js", "--json"]);
    assert_eq!(alone.result(), json!([null, "a"]));
}

#[test]
fn a_child_does_not_run_without_the_agents_of_its_plugin() {
    let world = World::new();
    write_plugin(&world, "plugins/audit", "Role");
    world
        .write("plugins/audit/workflows/plain.js", format!("{META}log(`audit: ${{1}}`); return 1"));
    let child = |name| world.run(&format!("return workflow('plugins/audit/workflows/{name}.js')"));
    assert_has(child("scan").failure("SCRIPT_VALIDATION_ERROR"), &["\"audit\"", "not installed"]);
    assert_eq!(world.prompts(), [""; 0]);
    assert_eq!(child("plain").result(), 1);
}

#[test]
fn a_definition_may_say_that_it_needs_no_isolation() {
    let world = World::new();
    world.write(".claude/agents/plain.md", "---\nisolation: none\n---\nA plain role");
    assert_eq!(world.run("return agent('@echo a', { agentType: 'plain' })").result(), "a");
    assert_has(&world.prompts()[0], &["A plain role"]);
}
