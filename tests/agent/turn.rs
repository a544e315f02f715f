//! One turn of the test agent. A line of a prompt that starts with `@` is a directive. The turn
//! finds the session's latest prompt that has directives, and runs them in order. So a repair or
//! continuation prompt, which has none, runs the task's directives again. A turn that says nothing
//! answers "ok".
//!
//! | Directive | Effect |
//! |---|---|
//! | `@echo TEXT`, `@bytes N` | Say TEXT, or N bytes |
//! | `@state`, `@env NAME` | Say the session's state, or a variable |
//! | `@recall TEXT` | Say `seen` if an earlier prompt of the session has TEXT, or else `unseen` |
//! | `@linger COMMAND` | Wait for a cancel, and then run a command before the turn ends |
//! | `@until-cancel` | Wait for a cancel, and go on as if there had been none |
//! | `@silent` | Say nothing, not even "ok" |
//! | `@tool TITLE`, `@tool-done` | Report a tool call, or its end |
//! | `@submit JSON`, `@tools` | Call the last MCP server's tool; say what the server lists |
//! | `@replay FILE CASE` | Send the recorded messages, the last of which ends the turn |
//! | `@notify METHOD JSON`, `@raw LINE` | Send a notification, or a line with `$SESSION` filled in |
//! | `@glue TEXT` | Write TEXT to stdout with no line end, in front of whatever comes next |
//! | `@glue-end TEXT` | The same, in front of the response that ends the turn |
//! | `@flood N LINE` | Stop reading stdin, send the line N times with `$SESSION` and `$N` filled in, and hang |
//! | `@update JSON`, `@pour N BYTES JSON` | Send a session update, or N with `$N` and about BYTES of `$TEXT` |
//! | `@permission` | Ask for permission and say the choice. `@permission stop` gives up if denied |
//! | `@request METHOD [JSON]` | Send a request, and say its result or error code. `@ask` only sends it |
//! | `@sleep MS`, `@wait FILE` | Wait for that long, or for a file in `cwd`, or for a cancel |
//! | `@write FILE`, `@sh COMMAND` | Create a file, or run a command, in `cwd` |
//! | `@try COMMAND` | Run a command, and say what it printed and whether it was `ok` or `refused` |
//! | `@reach tcp\|udp\|unix ADDRESS` | Try to reach the address, and say `ok` or `refused` |
//! | `@call TOOL JSON` | Call a tool of the first MCP server, and say its result |
//! | `@call-at URL TOOL JSON` | Open an MCP session at URL, call the tool, and say the whole response |
//! | `@start-server` | Start the first MCP server's program, and say what it printed |
//! | `@stop REASON`, `@fail CODE [DATA]` | End the turn with this stop reason, or this JSON-RPC error |
//! | `@crash`, `@hang` | Exit the process, or never answer |
//! | `@turn N DIRECTIVE` | Run the directive only on the session's Nth turn, counted from 1 |
//! | `@once NAME DIRECTIVE` | Create the file NAME in `cwd` and run the directive, unless the file exists |

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    DEAF, Reply, Session, ask, chunk, error, mcp, reach, record, save, send, write, write_line,
};

struct Turn<'a> {
    id: &'a str,
    session: &'a Session,
    number: usize,
    said: Option<String>,
    /// The response that `@replay` took from a recording, to send in place of the usual one.
    replayed: Option<Value>,
    before_response: String,
}

pub fn run(params: &Value, session: &Session) -> Reply {
    let prompts = session.state["prompts"].as_array().unwrap();
    let id = params["sessionId"].as_str().unwrap();
    let mut turn = Turn {
        id,
        session,
        number: prompts.len(),
        said: None,
        replayed: None,
        before_response: String::new(),
    };
    let has_directives =
        |prompt: &&Value| prompt.as_str().unwrap().lines().any(|line| line.trim().starts_with('@'));
    let script = prompts.iter().rfind(has_directives).unwrap_or(&prompts[0]);
    let ending = script.as_str().unwrap().lines().find_map(|line| turn.obey(line.trim()));
    let reason = ending.unwrap_or(Ok(json!("end_turn")))?;
    if let Some(response) = turn.replayed {
        return Ok(response);
    }
    if turn.said.is_none() && reason == "end_turn" {
        turn.say("ok");
    }
    if reason == "end_turn" {
        let mut state = session.state.clone();
        state["answer"] = json!(turn.said);
        save(id, &state);
    }
    let cost = json!({"amount": 0.01 * turn.number as f64, "currency": "USD"});
    let cost = std::env::var_os("TEST_AGENT_NO_COST").is_none().then_some(cost);
    turn.update(json!({"sessionUpdate": "usage_update", "used": 15, "size": 1000, "cost": cost}));
    record(
        json!({"method": "ended", "params": {"sessionId": id, "reason": reason, "task": prompts[0]}}),
    );
    write(&turn.before_response);
    Ok(
        json!({"stopReason": reason, "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}}),
    )
}

impl Turn<'_> {
    /// Returns the stop reason or the error, if the directive ends the turn.
    fn obey(&mut self, directive: &str) -> Option<Reply> {
        let (name, argument) = split(directive);
        let (first, rest) = split(argument);
        let cwd = Path::new(self.session.state["cwd"].as_str().unwrap());
        match name {
            "@echo" => self.say(argument),
            "@bytes" => self.say(&"x".repeat(argument.parse().unwrap())),
            "@state" => self.say(&self.session.state.to_string()),
            "@env" => self.say(&std::env::var(argument).unwrap_or("unset".to_owned())),
            "@recall" => {
                let earlier = &self.session.state["prompts"].as_array().unwrap()[..self.number - 1];
                let is_seen = earlier.iter().any(|prompt| prompt.as_str().unwrap().contains(argument));
                self.say(if is_seen { "seen" } else { "unseen" })
            }
            "@linger" => {
                let ending = self.wait(|| false);
                self.obey(&format!("@sh {argument}"));
                return ending;
            }
            "@until-cancel" => drop(self.wait(|| false)),
            "@silent" => self.said = Some(String::new()),
            "@tool-done" => self.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed"})),
            "@submit" => {
                let params = json!({"name": "StructuredOutput", "arguments": argument.parse::<Value>().unwrap()});
                record(json!({"method": "submitted", "result": self.mcp("tools/call", params)}));
            }
            "@tools" => self.say(&self.mcp("tools/list", json!({}))["tools"].to_string()),
            "@replay" => {
                let mut cases: Value = std::fs::read_to_string(cwd.join(first)).unwrap().parse().unwrap();
                for mut message in cases[rest].as_array_mut().unwrap().drain(..) {
                    if message["method"].is_null() {
                        self.replayed = message.get("result").cloned();
                        return Some(message.get("error").cloned().map_or(Ok(Value::Null), Err));
                    }
                    message["params"]["sessionId"] = json!(self.id);
                    send(message);
                }
            }
            "@tool" => self.update(
                json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": argument}),
            ),
            "@notify" => {
                let mut params: Value = rest.parse().unwrap();
                params["sessionId"] = json!(self.id);
                send(json!({"method": first, "params": params}));
            }
            "@update" => self.update(argument.parse().unwrap()),
            "@pour" => {
                let (bytes, update) = split(rest);
                let (text, id) = ("0123456789abcdefghijklmnopqrstuvwxyz ".repeat(bytes.parse::<usize>().unwrap() / 37), self.id);
                let line = format!(r#"{{"jsonrpc":"2.0","method":"session/update","params":{{"sessionId":"{id}","update":{update}}}}}"#);
                (0..first.parse().unwrap()).for_each(|n: u64| write_line(&line.replace("$N", &n.to_string()).replace("$TEXT", &text)));
            }
            "@raw" => write_line(&argument.replace("$SESSION", self.id)),
            "@glue" => write(argument),
            "@glue-end" => self.before_response = argument.to_owned(),
            "@flood" => {
                DEAF.store(true, Ordering::Relaxed);
                let line = rest.replace("$SESSION", self.id);
                (0..first.parse().unwrap()).for_each(|n: u64| write_line(&line.replace("$N", &n.to_string())));
                return self.obey("@hang");
            }
            "@permission" => match (self.ask_permission(), argument) {
                (choice, "stop") if choice == "no" => return Some(Ok(json!("cancelled"))),
                (choice, _) => self.say(&choice),
            },
            "@ask" | "@request" => {
                let mut params = rest.parse().unwrap_or(json!({}));
                params["sessionId"] = json!(self.id);
                let reply = ask(first, params);
                if name == "@request" { self.say(&reply.get("result").unwrap_or(&reply["error"]["code"]).to_string()) }
            }
            "@sleep" => {
                let end = Instant::now() + Duration::from_millis(argument.parse().unwrap());
                return self.wait(|| Instant::now() >= end);
            }
            "@wait" => return self.wait(|| cwd.join(argument).exists()),
            "@write" => std::fs::write(cwd.join(argument), "written by the test agent\n").unwrap(),
            "@sh" => {
                let mut shell = Command::new("/bin/sh");
                shell
                    .args(["-c", argument])
                    .current_dir(cwd)
                    .stdin(Stdio::null())
                    .stdout(Stdio::null());
                assert!(shell.status().unwrap().success());
            }
            "@try" => self.say(&reach::run(Command::new("/bin/sh").args(["-c", argument]).current_dir(cwd))),
            "@reach" => self.say(reach::connect(first, rest)),
            "@start-server" => self.say(&reach::start_server(&self.session.state["mcpServers"][0])),
            "@call" => {
                let url = self.session.state["mcpServers"][0]["url"].as_str().unwrap();
                let params = json!({"name": first, "arguments": rest.parse::<Value>().unwrap()});
                self.say(&mcp::request(url, "tools/call", params).to_string());
            }
            "@call-at" => {
                let (name, input) = rest.split_once(' ').unwrap();
                let params = json!({"name": name, "arguments": input.parse::<Value>().unwrap()});
                self.say(&mcp::call_in_session(first, params));
            }
            "@stop" => return Some(Ok(json!(argument))),
            "@fail" => {
                let mut error = error(first.parse().unwrap());
                error["data"] = rest.parse().unwrap_or_default();
                return Some(Err(error));
            }
            "@crash" => {
                eprintln!("the test agent crashed");
                std::process::exit(7);
            }
            "@hang" => loop {
                std::thread::park();
            },
            "@turn" if first.parse() == Ok(self.number) => return self.obey(rest),
            "@once" if std::fs::File::create_new(cwd.join(first)).is_ok() => {
                return self.obey(rest);
            }
            _ => {}
        }
        None
    }

    fn wait(&self, is_over: impl Fn() -> bool) -> Option<Reply> {
        while !is_over() {
            if self.session.cancelled.load(Ordering::Relaxed) {
                return Some(Ok(json!("cancelled")));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        None
    }

    fn ask_permission(&self) -> String {
        let options = [("always", "allow_always"), ("yes", "allow_once"), ("no", "reject_once")]
            .map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind}));
        let tool = json!({"toolCallId": "t", "title": "Delete the build folder", "rawInput": {"path": "build"}});
        let params = json!({"sessionId": self.id, "toolCall": tool, "options": options});
        let reply = ask("session/request_permission", params);
        reply["result"]["outcome"]["optionId"].as_str().unwrap_or("cancelled").to_owned()
    }

    fn mcp(&self, method: &str, params: Value) -> Value {
        let server = self.session.state["mcpServers"].as_array().unwrap().last().unwrap();
        mcp::request(server["url"].as_str().unwrap(), method, params)
    }

    fn say(&mut self, text: &str) {
        self.said.get_or_insert_default().push_str(text);
        chunk(self.id, "agent_message_chunk", &json!(text));
    }

    fn update(&self, update: Value) {
        send(
            json!({"method": "session/update", "params": {"sessionId": self.id, "update": update}}),
        );
    }
}

fn split(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}
