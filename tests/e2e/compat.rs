//! The script language, as cases in `compat/*.toml`: each a small script and what must come of it.

use std::collections::BTreeMap;
use std::sync::Mutex;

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
    /// What to run in its place.
    target: Option<String>,
    flags: Vec<String>,
    /// In the project, or under `~/`.
    files: BTreeMap<String, String>,
    env: BTreeMap<String, String>,
    /// The project is a repository with one commit.
    git: bool,
    /// JSON.
    result: Option<String>,
    /// JSON that is a part of the outcome.
    outcome: Option<String>,
    /// In stdout or stderr.
    says: Vec<String>,
    never_says: Vec<String>,
    /// In the JSON that agents received.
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

#[test]
fn every_case_holds() {
    let files = std::fs::read_dir(repository_file("tests/e2e/compat")).unwrap();
    let cases = files.flat_map(|file| {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        toml::from_str::<BTreeMap<String, Vec<Case>>>(&text).unwrap().remove("case").unwrap()
    });
    let (cases, failures) = (Mutex::new(cases.collect::<Vec<_>>()), Mutex::new(Vec::new()));
    assert!(cases.lock().unwrap().len() > 100);
    let next = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let failure =
                        case.check().err().map(|problem| format!("{}: {problem}", case.name));
                    failures.lock().unwrap().extend(failure);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
