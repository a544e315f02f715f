//! A bare MCP client, so that tests see exactly what is on the wire.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::{META, PATIENCE, World, wait_until};

pub struct McpClient {
    server: Child,
    lines: mpsc::Receiver<String>,
    last_id: u64,
    responses: HashMap<u64, Value>,
    pub notifications: Vec<Value>,
}

impl McpClient {
    pub fn connect(world: &World) -> Self {
        Self::spawn(world, world.command(&["mcp", "--in-process"])).initialized()
    }

    /// Starts the server and sends it nothing. Call `initialized` for the handshake.
    pub fn spawn(world: &World, mut command: Command) -> Self {
        let log = File::options().append(true).create(true).open(world.path("server.log"));
        let mut server = command.stdin(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(server.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Self { server, lines, last_id: 0, responses: HashMap::new(), notifications: Vec::new() }
    }

    pub fn initialized(mut self) -> Self {
        let reply = self.request("initialize", Self::introduction());
        assert!(reply["result"].is_object(), "{reply}");
        self.notify("notifications/initialized", json!({}));
        self
    }

    /// The params of `initialize`, for an MCP host that cannot show forms (elicitation).
    pub fn introduction() -> Value {
        let info = json!({"name": "test", "version": "1"});
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info})
    }

    pub fn pid(&self) -> u32 {
        self.server.id()
    }

    pub fn write_line(&mut self, line: &str) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(&json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.write_line(&request.to_string());
        self.last_id
    }

    /// Fails on any line of the server's stdout that is not JSON-RPC.
    pub fn next_message(&mut self) -> Value {
        let line = self.lines.recv_timeout(PATIENCE).expect("a message");
        let message: Value = line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert_eq!(message["jsonrpc"], "2.0", "{line}");
        message
    }

    pub fn response(&mut self, id: u64) -> Value {
        while !self.responses.contains_key(&id) {
            let message = self.next_message();
            match message["id"].as_u64() {
                Some(id) => drop(self.responses.insert(id, message)),
                None => self.notifications.push(message),
            }
        }
        self.responses.remove(&id).unwrap()
    }

    /// Whether this response arrived while the client waited for another. This reads nothing new.
    pub fn has_response(&self, id: u64) -> bool {
        self.responses.contains_key(&id)
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn begin(&mut self, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": "workflow", "arguments": arguments}))
    }

    pub fn begin_run(&mut self, body: &str) -> u64 {
        self.begin(json!({"action": "run", "script": format!("{META}{body}")}))
    }

    /// Calls the `workflow` tool, and returns its result.
    pub fn workflow(&mut self, arguments: Value) -> Value {
        let id = self.begin(arguments);
        self.response(id)["result"].take()
    }

    /// Calls the `workflow` tool, and returns the structured content of its result.
    pub fn view(&mut self, arguments: Value) -> Value {
        self.workflow(arguments)["structuredContent"].take()
    }

    pub fn run(&mut self, body: &str) -> Value {
        let id = self.begin_run(body);
        self.outcome(id)
    }

    /// Returns the id of the run.
    #[track_caller]
    pub fn run_in_background(&mut self, body: &str) -> Value {
        let script = format!("{META}{body}");
        let mut reply =
            self.workflow(json!({"action": "run", "script": script, "background": true}));
        assert_eq!(reply["structuredContent"]["status"], "running", "{reply}");
        reply["structuredContent"]["runId"].take()
    }

    /// The status of a run, once it has ended or needs an answer.
    pub fn wait_for(&mut self, run_id: &Value) -> Value {
        self.view(json!({"action": "status", "runId": run_id, "waitMs": PATIENCE.as_millis()}))
    }

    pub fn outcome(&mut self, id: u64) -> Value {
        self.response(id)["result"]["structuredContent"].take()
    }

    /// The text of a result that must be an error with no structured content.
    #[track_caller]
    pub fn refusal(&mut self, arguments: Value) -> String {
        let result = self.workflow(arguments);
        assert_eq!(
            (&result["isError"], &result["structuredContent"]),
            (&json!(true), &Value::Null),
            "{result}"
        );
        result["content"][0]["text"].as_str().unwrap().to_owned()
    }

    /// Closes stdin, and returns the exit code.
    pub fn close(mut self) -> Option<i32> {
        self.server.stdin = None;
        wait_until("the server has exited", || self.server.try_wait().unwrap().is_some());
        self.server.wait().unwrap().code()
    }
}

/// Sends SIGKILL.
impl Drop for McpClient {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
