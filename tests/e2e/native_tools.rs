//! Tool plugins that are shared libraries.

use std::process::Command;

use agentprism_sandbox::plugins::file_sha256;
use serde_json::json;

use crate::support::{World, assert_has, attempts, fixture, repository_file};

/// Builds the library, and returns the table that names it.
fn build(world: &World, flags: &[&str]) -> String {
    let library = world.home().join("native.so");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"])
        .args(flags)
        .arg(fixture("native.c"));
    assert!(
        compiler
            .arg("-I")
            .arg(repository_file("plugin-api/include"))
            .arg("-o")
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    format!(
        "[native_tools.native]\npath = '~/native.so'\nsha256 = '{}'",
        file_sha256(&library).unwrap()
    )
}

#[test]
fn a_native_tool_runs_and_its_crash_costs_one_call() {
    let world = World::new();
    let config = build(&world, &[]);
    let calls =
        ["tool('native.crash')", "tool('native.fail')", "tool('native.echo', { text: 'ø' })"];
    let results = world.with_config(&config).run(&attempts(&calls)).partial_result();
    assert_has(&results[0], &["TOOL_ERROR", "ended by signal 9"]);
    assert_eq!(results[1], "TOOL_ERROR: native.fail: it was told to fail");
    assert_eq!(results[2], json!({"text": "ø"}));
}

#[test]
fn a_library_is_refused_if_it_changed_or_is_of_another_version_or_the_profile_is_strict() {
    let (world, body) = (World::new(), "await tool('native.echo')");
    let (first, second) = (build(&world, &[]), build(&world, &["-DABI=2"]));
    let world = world.with_config(&first);
    assert_has(world.run(body).failure("SCRIPT_VALIDATION_ERROR"), &["native.so", "SHA-256"]);
    let world = world.with_config(&second);
    assert_has(world.run(body).failure("SCRIPT_VALIDATION_ERROR"), &["version 2", "serves 1"]);
    let world = world.with_policy(&format!("profile = 'strict'\n{second}"));
    assert_has(world.run(body).failure("POLICY_DENIED"), &["no native plugin"]);
}
