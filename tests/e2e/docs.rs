//! Runs the manual's scripts.

use std::path::PathBuf;

use crate::support::{META, SCRIPT, World, repository_file};

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let paths = repository_file(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

fn assert_runs(script: &str, args: &str) {
    let world = World::new().with_read_only_default();
    world.write(SCRIPT, script);
    let outcome = world.cli(&["run", SCRIPT, "--mock", "--json", "--args", args]).json();
    assert!(
        outcome["status"] == "completed" || outcome["pauseReason"] == "checkpoint_required",
        "{script}\n{outcome}"
    );
}

#[test]
fn every_script_in_the_manual_runs_to_its_end_or_its_checkpoint() {
    // The real agents' tests follow the guides.
    let pages = files("docs/reference", ".md").into_iter().chain([repository_file("README.md")]);
    let mut count = 0;
    for page in pages {
        for block in std::fs::read_to_string(page).unwrap().split("```js\n").skip(1) {
            let (script, _) = block.split_once("```").unwrap();
            let meta = if script.contains("export const meta") { "" } else { META };
            assert_runs(&format!("{meta}{script}"), r#"{"dirs": ["src"]}"#);
            count += 1;
        }
    }
    assert!(count > 0);
}
