//! `agentprism ui`, and the requests that its page makes.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::{Value, json};

use super::World;

pub struct Ui {
    pub process: Child,
    pub origin: String,
    pub token: String,
}

impl Ui {
    pub fn start(world: &World) -> Self {
        let mut process = world.command(&["ui"]).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (origin, token) = url.split_once("/?token=").unwrap();
        Self { origin: origin.to_owned(), token: token.to_owned(), process }
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> (u16, String) {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut response = agent.run(request.body(body).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    pub fn ask(&self, name: &str, input: Value) -> Result<Value, String> {
        match self.send(
            "POST",
            &format!("/api/workflow-{name}?token={}", self.token),
            &[],
            input.to_string(),
        ) {
            (200, reply) => Ok(reply.parse().unwrap()),
            (_, problem) => Err(problem),
        }
    }

    pub fn board(&self, run: &str, since: &Value) -> Value {
        self.ask("view", json!({"of": "board", "runId": run, "since": since})).unwrap()
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
