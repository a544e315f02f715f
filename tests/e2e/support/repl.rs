//! The `repl` tool, as a client calls it.

use serde_json::{Value, json};

use super::{McpClient, PATIENCE};

impl McpClient {
    pub fn begin_repl(&mut self, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": "repl", "arguments": arguments}))
    }

    pub fn begin_eval(&mut self, code: &str) -> u64 {
        self.begin_repl(json!({"action": "eval", "code": code, "timeoutMs": PATIENCE.as_millis()}))
    }

    /// The structured content of the tool's result.
    pub fn repl(&mut self, arguments: Value) -> Value {
        let id = self.begin_repl(arguments);
        self.outcome(id)
    }

    pub fn eval(&mut self, code: &str) -> Value {
        let id = self.begin_eval(code);
        self.outcome(id)
    }

    /// Evaluates a cell that must suspend at an `await`, and returns the calls that are running.
    #[track_caller]
    pub fn suspend(&mut self, code: &str) -> Value {
        let mut reply = self.repl(json!({"action": "eval", "code": code, "timeoutMs": 0}));
        assert!(reply["running"].is_array(), "{reply}");
        reply["running"].take()
    }

    #[track_caller]
    pub fn value(&mut self, code: &str) -> String {
        let reply = self.eval(code);
        reply["result"].as_str().unwrap_or_else(|| panic!("{code}: {reply}")).to_owned()
    }

    #[track_caller]
    pub fn json(&mut self, expression: &str) -> Value {
        self.value(&format!("JSON.stringify({expression})")).parse().unwrap()
    }

    /// The output of a cell that must have thrown or been ended.
    #[track_caller]
    pub fn thrown(&mut self, code: &str) -> String {
        let reply = self.eval(code);
        assert_eq!(
            Vec::from_iter(reply.as_object().unwrap().keys()),
            ["output"],
            "{code}: {reply}"
        );
        reply["output"].as_str().unwrap().to_owned()
    }

    /// The fields of the error that a promise rejects with.
    #[track_caller]
    pub fn rejection(&mut self, promise: &str) -> Value {
        self.json(&format!(
            "await {promise}.then(() => null, (error) => ({{ ...error, message: error.message }}))"
        ))
    }

    pub fn interrupt(&mut self, id: Option<&str>) -> Value {
        self.repl(json!({"action": "interrupt", "id": id}))["interrupt"]["outcome"].take()
    }
}
