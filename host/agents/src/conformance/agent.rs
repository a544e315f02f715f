//! An agent that follows standard ACP, and does what the check's prompts say.

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::{self as acp, Agent, Client, UntypedMessage};
use agentprism_sandbox::backend::Descriptor;
use serde_json::{Value, json};

use crate::transport::{Endpoint, Supervision, wire};

pub const MODEL: &str = "second-model";
pub const MODE: &str = "second-mode";
pub const EARLIER_SESSION: &str = "earlier";

/// The agent's state. One set of settings is enough, since the check opens one session at a time.
#[derive(Default)]
struct State {
    modes: Vec<String>,
    sessions: u32,
    model: String,
    mode: String,
}

pub fn start(descriptor: &Descriptor, supervision: &Supervision) -> Endpoint {
    let modes =
        ["first-mode", MODE].map(str::to_owned).into_iter().chain(descriptor.default_mode.clone());
    let mut state = State { modes: modes.collect(), ..State::default() };
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let (output, input) = tokio::io::split(theirs);
    let agent = Agent.v1().on_receive_request(
        async move |request: UntypedMessage, responder, client: ConnectionTo<Client>| {
            responder.respond_with_result(state.answer(request, &client))
        },
        acp::on_receive_request!(),
    );
    // A broken connection shows in the checks.
    supervision.spawn(async { drop(agent.connect_to(wire::lines(input, output)).await) });
    Endpoint::from_stream(ours)
}

impl State {
    fn answer(
        &mut self,
        request: UntypedMessage,
        client: &ConnectionTo<Client>,
    ) -> acp::Result<Value> {
        let UntypedMessage { method, params } = request;
        let text = |key: &str| params[key].as_str().unwrap_or_default().to_owned();
        match method.as_str() {
            "initialize" => {
                let offers = json!({"sessionCapabilities": {"resume": {}, "close": {}}});
                return Ok(json!({"protocolVersion": 1, "agentCapabilities": offers}));
            }
            "session/new" | "session/resume" => {
                (self.sessions, self.model, self.mode) =
                    (self.sessions + 1, "first-model".into(), self.modes[0].clone());
            }
            "session/set_mode" => self.mode = text("modeId"),
            "session/set_config_option" if text("configId") == "mode" => self.mode = text("value"),
            "session/set_config_option" if text("value") == MODEL => self.model = text("value"),
            "session/set_config_option" => return Err(acp::Error::invalid_params()),
            "session/close" | "session/set_title" => return Ok(json!({})),
            "session/prompt" => return self.turn(&params, client),
            _ => return Err(acp::Error::method_not_found()),
        }
        let select = |id: &str, current: &str, values: &[String]| {
            let options: Vec<_> =
                values.iter().map(|value| json!({"value": value, "name": value})).collect();
            json!({"id": id, "name": id, "category": id, "type": "select", "currentValue": current, "options": options})
        };
        let models = ["first-model", MODEL].map(str::to_owned);
        let options =
            [select("model", &self.model, &models), select("mode", &self.mode, &self.modes)];
        Ok(json!({"sessionId": format!("session-{}", self.sessions), "configOptions": options}))
    }

    fn turn(&self, params: &Value, client: &ConnectionTo<Client>) -> acp::Result<Value> {
        let prompt = params["prompt"].to_string();
        let asks = |task: &str| prompt.contains(&format!("check:{task}"));
        let text = match () {
            () if asks("login") => return Err(acp::Error::auth_required()),
            () if asks("error") => return Err(acp::Error::internal_error()),
            () if asks("settings") => format!("{} {}", self.model, self.mode),
            () if asks("value") => json!({"count": 3}).to_string(),
            () if params["sessionId"] == EARLIER_SESSION => "continued".to_owned(),
            () => "plain text".to_owned(),
        };
        for part in [&text[..2], &text[2..]] {
            let update = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": part}});
            let params = json!({"sessionId": params["sessionId"], "update": update});
            client.send_notification(UntypedMessage {
                method: "session/update".to_owned(),
                params,
            })?;
        }
        Ok(json!({"stopReason": if asks("refuse") { "refusal" } else { "end_turn" }}))
    }
}
