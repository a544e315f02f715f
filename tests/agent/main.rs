//! A scripted ACP agent for the end-to-end tests. It has no model, and shares no code with the
//! product. `turn.rs` lists what a prompt can tell it to do.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_AGENT_LOG` | A file that gets a JSON line for each message received |
//! | `TEST_AGENT_STATE` | A folder for sessions, which turns on `session/resume` |
//! | `TEST_AGENT_NO_COST` | Report tokens only |
//! | `TEST_AGENT_OFFERS` | JSON to merge into the answer to `initialize` |
//! | `TEST_AGENT_LOGIN` | Open no session without `TEST_KEY`, or `authenticate` |
//! | `TEST_AGENT_MODELS` | Offer this many more models |
//! | `TEST_AGENT_LOADED_TURN` | The status with which to answer `_session/loaded_turn/query`. `stuck` is `running` with no end |

mod mcp;
mod reach;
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
static LOGGED_IN: AtomicBool = AtomicBool::new(false);
/// Set by `@flood`, to make the agent stop reading its stdin.
static DEAF: AtomicBool = AtomicBool::new(false);
static IDS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Default)]
struct Session {
    /// `cwd`, `_meta`, `mcpServers`, `options`, `prompts`, and the last turn's `answer`.
    state: Value,
    cancelled: Arc<AtomicBool>,
}

fn main() {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        while DEAF.load(Ordering::Relaxed) {
            std::thread::park();
        }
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
            let mut result = json!({
                "protocolVersion": 1,
                "agentInfo": {"name": "test-agent", "version": "1.2.3"},
                "agentCapabilities": {"sessionCapabilities": offered},
            });
            if let Ok(offers) = std::env::var("TEST_AGENT_OFFERS") {
                lay_over(&mut result, offers.parse().unwrap());
            }
            Ok(result)
        }
        "session/new" | "session/resume" | "session/load" | "session/fork" => {
            let has_key =
                std::env::var_os("TEST_KEY").is_some() || LOGGED_IN.load(Ordering::Relaxed);
            if std::env::var_os("TEST_AGENT_LOGIN").is_some() && !has_key {
                return Err(error(-32000));
            }
            let mut state = match method {
                "session/new" => json!({"prompts": []}),
                _ => saved(id).ok_or(error(-32002))?,
            };
            state["options"] = json!({});
            for key in ["cwd", "_meta", "mcpServers"] {
                state[key] = params[key].clone();
            }
            if method == "session/load" {
                let prompt = state["prompts"].as_array().unwrap().last().cloned();
                chunk(id, "user_message_chunk", &prompt.unwrap());
                state.get("answer").inspect(|answer| chunk(id, "agent_message_chunk", answer));
            }
            let id = match method {
                "session/resume" | "session/load" => id.to_owned(),
                _ => format!("s{}-{}", std::process::id(), IDS.fetch_add(1, Ordering::Relaxed)),
            };
            if method == "session/fork" {
                save(&id, &state);
            }
            sessions.insert(id.clone(), Session { state, ..Session::default() });
            Ok(json!({"sessionId": id, "configOptions": catalog()}))
        }
        "session/list" => {
            let files = fs::read_dir(state_file("").unwrap()).unwrap();
            let ids = files.map(|file| file.unwrap().file_name().into_string().unwrap());
            let all = ids.map(|id| json!({"cwd": saved(&id).unwrap()["cwd"], "sessionId": id}));
            Ok(json!({"sessions": all.collect::<Vec<_>>()}))
        }
        "session/delete" => {
            fs::remove_file(state_file(id).unwrap()).map_err(|_| error(-32002))?;
            Ok(json!({}))
        }
        "_session/steering" => {
            chunk(id, "agent_message_chunk", &params["prompt"][0]["text"]);
            Ok(json!({"outcome": "injected"}))
        }
        "_session/loaded_turn/query" => {
            let status = std::env::var("TEST_AGENT_LOADED_TURN").map_err(|_| error(-32603))?;
            if status == "running" {
                chunk(id, "agent_message_chunk", &json!(" at last"));
                let params = json!({"sessionId": id, "stopReason": "end_turn"});
                send(json!({"method": "_session/loaded_turn/ended", "params": params}));
            }
            Ok(json!({"status": status.replace("stuck", "running")}))
        }
        "authenticate" | "logout" => {
            LOGGED_IN.store(method == "authenticate", Ordering::Relaxed);
            Ok(json!({}))
        }
        "providers/set" if params["providerId"] != "main" => {
            Err(json!({"code": -32602, "message": format!("no such provider: {params}")}))
        }
        "providers/set" | "providers/disable" | "session/set_title" => Ok(json!({})),
        "providers/list" => Ok(json!({"providers": [{"providerId": "main"}]})),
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
    let more = std::env::var("TEST_AGENT_MODELS").map_or(0, |count| count.parse().unwrap());
    let more: Vec<_> = (0..more).map(|n| format!("lab{}/model-{n}", n % 2)).collect();
    let models = ["small", "large", "vendor/huge"].into_iter().chain(more.iter().map(|m| &**m));
    vec![
        select("model", "model", &models.collect::<Vec<_>>()),
        select("mode", "mode", &["ask", "auto", "plan"]),
        select("thinking", "thought_level", &["low", "high"]),
        json!({"id": "fast", "name": "fast", "type": "boolean", "currentValue": false}),
    ]
}

fn begin_turn(params: &Value) -> Session {
    let id = params["sessionId"].as_str().unwrap();
    let mut sessions = SESSIONS.lock().unwrap();
    let session = sessions.get_mut(id).unwrap();
    let texts =
        params["prompt"].as_array().unwrap().iter().filter_map(|block| block["text"].as_str());
    session.state["prompts"].as_array_mut().unwrap().push(Vec::from_iter(texts).join("\n").into());
    session.state.as_object_mut().unwrap().remove("answer");
    session.cancelled = Arc::default();
    save(id, &session.state);
    session.clone()
}

/// Saves a session with an atomic rename, since the process may exit while a thread is writing.
fn save(id: &str, state: &Value) {
    let Some(file) = state_file(id) else { return };
    let number = IDS.fetch_add(1, Ordering::Relaxed);
    let draft = file.parent().unwrap().with_extension(format!("{}-{number}", std::process::id()));
    fs::write(&draft, state.to_string()).unwrap();
    fs::rename(draft, file).unwrap();
}

fn saved(id: &str) -> Option<Value> {
    serde_json::from_slice(&fs::read(state_file(id)?).ok()?).ok()
}

fn lay_over(under: &mut Value, over: Value) {
    match over {
        Value::Object(fields) if under.is_object() => {
            fields.into_iter().for_each(|(key, value)| lay_over(&mut under[&key], value));
        }
        _ => *under = over,
    }
}

fn chunk(session: &str, kind: &str, text: &Value) {
    let update = json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}});
    send(json!({"method": "session/update", "params": {"sessionId": session, "update": update}}));
}

fn state_file(name: &str) -> Option<PathBuf> {
    std::env::var_os("TEST_AGENT_STATE").map(|folder| PathBuf::from(folder).join(name))
}

fn record(mut entry: Value) {
    if let Some(path) = std::env::var_os("TEST_AGENT_LOG") {
        entry["pid"] = json!(std::process::id());
        entry["at"] = json!(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64);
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
    write(&format!("{line}\n"));
}

fn write(text: &str) {
    // Ignore a failed write: if the client has died, the agent must still read and log what it
    // sent.
    let _ = std::io::stdout().lock().write_all(text.as_bytes());
}
