//! Steps that need no model: read or write a file, find files, list what has changed, and run a command.

use agentprism_plugin_api::tool::commands::{self, Command};
use agentprism_plugin_api::tool::machine::{self, Change};
use agentprism_plugin_api::tool::{Descriptor, Tool, Tools};
use serde_json::{Value, json};

struct Workspace;

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

impl Tools for Workspace {
    fn describe() -> Descriptor {
        let text = |description: &str| json!({"type": "string", "description": description});
        let list = |items: Value| json!({"type": "array", "items": items});
        let string = json!({"type": "string"});

        let input = object(json!({"path": text("From the project")}), &["path"]);
        let read = Tool::new("read", "Reads a text file of the project.", input);

        let input =
            json!({"path": text("From the project"), "content": text("The whole new text")});
        let about = "Writes a text file of the project, and makes the folders above it.";
        let write = Tool::new("write", about, object(input, &["path", "content"]));

        let input = object(json!({"pattern": text("Such as src/**/*.{js,ts}")}), &["pattern"]);
        let about = "Lists the project's files that match a pattern, less those that Git ignores.";
        let glob = Tool::new("glob", about, input);

        let input = object(json!({"base": text("A Git revision. By default, HEAD")}), &[]);
        let about =
            "Lists the files that have changed since the project branched off from a revision.";
        let change = json!({"path": string, "change": {"enum": ["modified", "added", "deleted"]}});
        let changed = Tool::new("changed", about, input);

        let words = json!({"type": "array", "items": string, "minItems": 1, "description": "The program, then each argument"});
        let env = json!({"type": "object", "additionalProperties": string, "description": "Variables to add"});
        let input = json!({"command": words, "cwd": text("From the project"), "stdin": text("Its input"), "env": env});
        let input = object(input, &["command"]);
        let run =
            Tool::new("run", "Runs a command that the user's policy allows, with no shell.", input);
        let output = json!({
            "exitCode": {"type": "integer", "default": 0},
            "stdout": string,
            "stderr": string,
            "truncated": {"type": "boolean", "default": false},
        });

        Descriptor::new("workspace")
            .writes(&["."])
            .policy_commands()
            .tool(read.returns(string.clone()))
            .tool(write.returns(object(json!({"bytes": {"type": "integer"}}), &["bytes"])))
            .tool(glob.returns(list(string)))
            .tool(changed.returns(list(object(change, &["path", "change"]))))
            .tool(run.returns(object(output, &["exitCode", "stdout", "stderr", "truncated"])))
    }

    fn call(name: &str, input: Value) -> Result<Value, String> {
        let text = |key: &str, usual| input[key].as_str().unwrap_or(usual);
        match name {
            "read" => read(text("path", "")),
            "write" => write(text("path", ""), text("content", "")),
            "glob" => glob(text("pattern", "")),
            "changed" => changed(text("base", "HEAD")),
            _ => run(&input, text("cwd", "."), text("stdin", "")),
        }
    }
}

fn read(path: &str) -> Result<Value, String> {
    let text = String::from_utf8(machine::read_file(path)?);
    Ok(text.map_err(|_| format!("{path} is not UTF-8 text"))?.trim_start_matches('\u{feff}').into())
}

fn write(path: &str, content: &str) -> Result<Value, String> {
    machine::write_file(path, content.as_bytes())?;
    Ok(json!({"bytes": content.len()}))
}

fn glob(pattern: &str) -> Result<Value, String> {
    let pattern = pattern.trim_start_matches("./");
    if pattern.starts_with('/') || pattern.split('/').any(|part| part == "..") {
        return Err(format!("the pattern {pattern} must start from the project, and stay in it"));
    }
    let files = machine::list_files(".")?.into_iter();
    Ok(files.filter(|path| fast_glob::glob_match(pattern, path)).collect())
}

fn changed(base: &str) -> Result<Value, String> {
    let files = machine::changed_files(base)?.into_iter().map(|file| {
        let change = match file.change {
            Change::Added => "added",
            Change::Modified => "modified",
            Change::Deleted => "deleted",
        };
        json!({"path": file.path, "change": change})
    });
    Ok(files.collect())
}

fn run(input: &Value, cwd: &str, stdin: &str) -> Result<Value, String> {
    let words = input["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let env = input["env"].as_object().into_iter().flatten();
    let output = commands::run(&Command {
        words: words.map(str::to_owned).collect(),
        cwd: cwd.to_owned(),
        stdin: stdin.into(),
        env: env
            .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
            .collect(),
    })?;
    Ok(json!({
        "exitCode": output.exit_code,
        "stdout": String::from_utf8_lossy(&output.stdout),
        "stderr": String::from_utf8_lossy(&output.stderr),
        "truncated": output.is_truncated,
    }))
}

agentprism_plugin_api::export_tools!(Workspace);
