//! A bare MCP client, so that tests see exactly what is on the wire.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::{META, PATIENCE, World};

pub struct McpClient {
    server: Child,
    lines: mpsc::Receiver<String>,
    last_id: u64,
    responses: HashMap<u64, Value>,
    pub notifications: Vec<Value>,
}

impl McpClient {
    pub fn connect(world: &World) -> Self {
        let mut command = world.command(&["mcp", "--in-process"]);
        let log = std::fs::File::create(world.path("server.log")).unwrap();
        let mut server = command.stdin(Stdio::piped()).stderr(log).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(server.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });

        let mut client = Self {
            server,
            lines,
            last_id: 0,
            responses: HashMap::new(),
            notifications: Vec::new(),
        };
        let info = json!({"name": "test", "version": "1"});
        client.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}),
        );
        client.notify("notifications/initialized", json!({}));
        client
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
    pub fn response(&mut self, id: u64) -> Value {
        while !self.responses.contains_key(&id) {
            let line = self.lines.recv_timeout(PATIENCE).expect("a response");
            let message: Value = line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"));
            assert_eq!(message["jsonrpc"], "2.0", "{line}");
            match message["id"].as_u64() {
                Some(id) => drop(self.responses.insert(id, message)),
                None => self.notifications.push(message),
            }
        }
        self.responses.remove(&id).unwrap()
    }

    /// Of the responses that have been read while waiting for others.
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

    /// The tool's result.
    pub fn workflow(&mut self, arguments: Value) -> Value {
        let id = self.begin(arguments);
        self.response(id)["result"].take()
    }

    /// The structured content of the tool's result.
    pub fn view(&mut self, arguments: Value) -> Value {
        self.workflow(arguments)["structuredContent"].take()
    }

    pub fn run(&mut self, body: &str) -> Value {
        let id = self.begin_run(body);
        self.outcome(id)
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
        self.server.wait().unwrap().code()
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
