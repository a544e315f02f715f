//! Runs the reference's scripts, and follows the manual's links.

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
    // The guides are left out here, because `tests/real-agents` runs their examples.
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

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !(c.is_alphanumeric() || "-_".contains(c)), "")
    };
    let pages = ["", "docs", "docs/guides", "docs/reference"].map(|folder| files(folder, ".md"));
    let mut broken = Vec::new();
    for page in pages.concat() {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose = text.split('`').step_by(2).collect::<String>();
        for link in prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            let is_found = match heading {
                _ if link.starts_with("https://") => true,
                "" => target.exists(),
                _ => std::fs::read_to_string(target).is_ok_and(has_heading),
            };
            broken.extend((!is_found).then(|| format!("{}: {link}", page.display())));
        }
    }
    assert_eq!(broken, Vec::<String>::new());
}
