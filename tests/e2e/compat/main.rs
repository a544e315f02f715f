//! The script language, as cases in the TOML files of this folder: each a small script and what
//! must come of it.
//!
//! Each case is a test, named by its file and its `name` with `_` between the words. So
//! `cargo test --test compat errors::a_run_has_default_limits` runs one.

#[allow(dead_code, unused_imports)]
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{META, SCRIPT, World, repository_file};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    /// A whole script, or a body that gets a `meta`.
    script: Option<String>,
    /// Where the script is saved.
    path: Option<String>,
    /// The argument of `agentprism run`, if it is not `path`.
    target: Option<String>,
    flags: Vec<String>,
    /// Files to write first, by path. A path is in the project, unless it starts with `~/`.
    files: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    /// Whether to make the project a Git repository with one commit.
    git: bool,
    /// The expected result, as JSON.
    result: Option<String>,
    /// JSON that the outcome must contain. Its `status` is `completed` unless it gives another.
    outcome: Option<String>,
    /// Texts that stdout or stderr must contain.
    says: Vec<String>,
    never_says: Vec<String>,
    /// Texts that the JSON messages to the agents must contain.
    sent: Vec<String>,
    never_sent: Vec<String>,
}

impl Case {
    fn check(&self) -> Result<(), String> {
        let world =
            self.env.iter().fold(World::new(), |world, (name, value)| world.env(name, value));
        for (name, text) in &self.files {
            world.write(&name.replacen("~/", "../home/", 1), text);
        }
        let path = self.path.as_deref().unwrap_or(SCRIPT);
        if let Some(script) = &self.script {
            world.write(
                path,
                if script.contains("export const meta") {
                    script.clone()
                } else {
                    META.to_owned() + script
                },
            );
        }
        if self.git {
            commit_everything(&world).unwrap();
        }
        let mut args = vec!["run", self.target.as_deref().unwrap_or(path), "--json"];
        args.extend(self.flags.iter().map(String::as_str));
        let ran = world.cli(&args);

        let outcome: Value = ran.stdout.parse().unwrap_or_default();
        let mut expected: Value = self.outcome.as_deref().unwrap_or("{}").parse().unwrap();
        if let Some(fields) = expected.as_object_mut() {
            fields.entry("status").or_insert(json!("completed"));
        }
        let result = self.result.as_ref().map(|json| json.parse::<Value>().unwrap());
        let (said, sent) = (ran.stdout + &ran.stderr, json!(world.agent_log()).to_string());
        if !is_part(&expected, &outcome) || result.is_some_and(|result| result != outcome["result"])
        {
            return Err(format!("the outcome differs:\n{said}"));
        }
        for (text, parts, is_there) in [
            (&said, &self.says, true),
            (&said, &self.never_says, false),
            (&sent, &self.sent, true),
            (&sent, &self.never_sent, false),
        ] {
            if let Some(part) = parts.iter().find(|part| text.contains(*part) != is_there) {
                return Err(format!(
                    "{part:?} {} in:\n{text}",
                    if is_there { "is not" } else { "is" }
                ));
            }
        }
        Ok(())
    }
}

fn is_part(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), _) => fields.iter().all(|(key, value)| is_part(value, &whole[key])),
        (Value::Array(parts), Value::Array(all)) => {
            parts.len() == all.len()
                && parts.iter().zip(all).all(|(part, whole)| is_part(part, whole))
        }
        _ => part == whole,
    }
}

fn commit_everything(world: &World) -> Result<(), git2::Error> {
    let repository = git2::Repository::init(world.project())?;
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::DEFAULT, None)?;
    index.write()?;
    let (tree, author) = (
        repository.find_tree(index.write_tree()?)?,
        git2::Signature::now("Test", "test@example.com")?,
    );
    repository.commit(Some("HEAD"), &author, &author, "First", &tree, &[]).map(drop)
}

fn trials(file: &Path) -> Vec<Trial> {
    let (group, text) =
        (file.file_stem().unwrap().display(), std::fs::read_to_string(file).unwrap());
    let mut tables: BTreeMap<String, Vec<Case>> =
        toml::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    let trial = |case: Case| {
        let words = case.name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("_").to_lowercase();
        Trial::test(format!("{group}::{name}"), move || Ok(case.check()?))
    };
    tables.remove("case").unwrap().into_iter().map(trial).collect()
}

/// Splits the command line into options and test filters, since `libtest_mimic` accepts only one
/// filter.
fn command_line() -> (Arguments, Vec<String>) {
    const WITH_VALUE: [&str; 6] =
        ["--color", "--format", "--logfile", "--skip", "--test-threads", "-Z"];
    // Start with `true`, so that the program's name stays with the options.
    let mut is_value = true;
    let (options, filters): (Vec<_>, _) = std::env::args().partition(|word| {
        std::mem::replace(&mut is_value, WITH_VALUE.contains(&word.as_str()))
            || word.starts_with('-')
    });
    (Arguments::from_iter(options), filters)
}

fn main() -> ExitCode {
    let files = std::fs::read_dir(repository_file("tests/e2e/compat")).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "toml"));
    let mut trials: Vec<_> = files.flat_map(|file| trials(&file)).collect();
    trials.sort_by(|a, b| a.name().cmp(b.name()));
    assert!(!trials.is_empty());
    for pair in trials.windows(2) {
        assert_ne!(pair[0].name(), pair[1].name(), "two cases have one name");
    }
    let (mut arguments, filters) = command_line();
    let selects = |filter: &String, name: &str| match arguments.exact {
        true => name == filter,
        false => name.contains(filter),
    };
    trials.retain(|trial| filters.is_empty() || filters.iter().any(|it| selects(it, trial.name())));
    // A case spends part of its time waiting for processes, so use one more thread than cores.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(cores + 1);
    libtest_mimic::run(&arguments, trials).exit_code()
}
