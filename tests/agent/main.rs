//! A scripted ACP agent for the end-to-end tests. It has no model, and shares no code with the
//! product. `turn.rs` lists what a prompt can tell it to do.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_AGENT_LOG` | A file that gets a JSON line for each message received |
//! | `TEST_AGENT_STATE` | A folder for sessions, which turns on `session/resume` |
//! | `TEST_AGENT_NO_COST` | Report tokens only |

mod turn;

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use serde_json::{Value, json};

type Reply = Result<Value, Value>;

static SESSIONS: LazyLock<Mutex<HashMap<String, Session>>> = LazyLock::new(Mutex::default);
static ASKED: LazyLock<Mutex<HashMap<u64, mpsc::Sender<Value>>>> = LazyLock::new(Mutex::default);
static IDS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Default)]
struct Session {
    /// `cwd`, `_meta`, `options` and `prompts`.
    state: Value,
    cancelled: Arc<AtomicBool>,
}

fn main() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let message: Value = serde_json::from_str(&line).unwrap();
        record(message.clone());
        match message["method"].as_str() {
            Some("session/prompt") => {
                let session = begin_turn(&message["params"]);
                std::thread::spawn(move || {
                    respond(&message, turn::run(&message["params"], &session))
                });
            }
            Some(method) => respond(&message, handle(method, &message["params"])),
            None => {
                let asker = message["id"].as_u64().and_then(|id| ASKED.lock().unwrap().remove(&id));
                asker.inspect(|asker| drop(asker.send(message)));
            }
        }
    }
}

fn handle(method: &str, params: &Value) -> Reply {
    let id = params["sessionId"].as_str().unwrap_or_default();
    let mut sessions = SESSIONS.lock().unwrap();
    match method {
        "initialize" => {
            let mut offered = json!({"close": {}});
            if state_file("").is_some() {
                offered["resume"] = json!({});
            }
            Ok(json!({"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": offered}}))
        }
        "session/new" => {
            let id = format!("s{}-{}", std::process::id(), IDS.fetch_add(1, Ordering::Relaxed));
            let state = json!({"cwd": params["cwd"], "_meta": params["_meta"], "options": {}, "prompts": []});
            sessions.insert(id.clone(), Session { state, ..Session::default() });
            Ok(json!({"sessionId": id, "configOptions": catalog()}))
        }
        "session/resume" => {
            let saved = state_file(id).and_then(|file| fs::read(file).ok()).ok_or(error(-32002))?;
            let state = serde_json::from_slice(&saved).map_err(|_| error(-32002))?;
            sessions.insert(id.to_owned(), Session { state, ..Session::default() });
            Ok(json!({"configOptions": catalog()}))
        }
        "session/set_config_option" => {
            let (name, value) = (params["configId"].as_str().unwrap(), &params["value"]);
            let option =
                catalog().into_iter().find(|option| option["id"] == name).ok_or(error(-32602))?;
            let choices = option["options"].as_array();
            if !choices
                .map_or(params["type"] == "boolean", |all| all.iter().any(|c| c["value"] == *value))
            {
                return Err(error(-32602));
            }
            sessions.get_mut(id).ok_or(error(-32002))?.state["options"][name] = value.clone();
            Ok(json!({"configOptions": catalog()}))
        }
        "session/cancel" | "session/close" => {
            sessions.get(id).ok_or(error(-32002))?.cancelled.store(true, Ordering::Relaxed);
            Ok(json!({}))
        }
        _ => Err(error(-32601)),
    }
}

fn catalog() -> Vec<Value> {
    let select = |id: &str, category: &str, values: &[&str]| {
        let options: Vec<_> =
            values.iter().map(|value| json!({"value": value, "name": value})).collect();
        json!({"id": id, "name": id, "category": category, "type": "select", "currentValue": values[0], "options": options})
    };
    vec![
        select("model", "model", &["small", "large", "vendor/huge"]),
        select("mode", "mode", &["ask", "auto", "plan"]),
        select("thinking", "thought_level", &["low", "high"]),
        json!({"id": "fast", "name": "fast", "type": "boolean", "currentValue": false}),
    ]
}

fn begin_turn(params: &Value) -> Session {
    let id = params["sessionId"].as_str().unwrap();
    let mut sessions = SESSIONS.lock().unwrap();
    let session = sessions.get_mut(id).unwrap();
    session.state["prompts"].as_array_mut().unwrap().push(params["prompt"][0]["text"].clone());
    if let Some(file) = state_file(id) {
        fs::write(file, session.state.to_string()).unwrap();
    }
    session.clone()
}

fn state_file(name: &str) -> Option<PathBuf> {
    std::env::var_os("TEST_AGENT_STATE").map(|folder| PathBuf::from(folder).join(name))
}

fn record(mut entry: Value) {
    if let Some(path) = std::env::var_os("TEST_AGENT_LOG") {
        entry["pid"] = json!(std::process::id());
        let mut log = OpenOptions::new().create(true).append(true).open(path).unwrap();
        log.write_all(format!("{entry}\n").as_bytes()).unwrap();
    }
}

fn error(code: i64) -> Value {
    json!({"code": code, "message": "scripted failure"})
}

fn respond(request: &Value, reply: Reply) {
    match (request.get("id"), reply) {
        (Some(id), Ok(result)) => send(json!({"id": id, "result": result})),
        (Some(id), Err(error)) => send(json!({"id": id, "error": error})),
        (None, _) => {}
    }
}

fn ask(method: &str, params: Value) -> Value {
    let (id, (sender, reply)) = (IDS.fetch_add(1, Ordering::Relaxed), mpsc::channel());
    ASKED.lock().unwrap().insert(id, sender);
    send(json!({"id": id, "method": method, "params": params}));
    reply.recv().unwrap()
}

fn send(mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    write_line(&message.to_string());
}

fn write_line(line: &str) {
    // If the client has died, what it sent must still be read and logged.
    let _ = std::io::stdout().lock().write_all(format!("{line}\n").as_bytes());
}
