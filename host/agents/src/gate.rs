//! Checks each request that a plugin sends against what the host allowed for the call.

use serde_json::Value;

/// What a request does, once it is allowed.
#[derive(Debug, PartialEq)]
pub enum Purpose {
    Open,
    Configure,
    Prompt,
}

pub struct Gate {
    pub cwd: String,
    /// The two lists of MCP servers that the plugin may send: with and without the output tool's.
    pub mcp_servers: [Value; 2],
    pub reopen: Option<String>,
    pub may_fork: bool,
    /// The modes that the plugin may set: the call's own, by whichever option it was given, and any
    /// narrower ones.
    pub modes: Vec<String>,
    /// The ids of the config options that set the mode.
    pub mode_options: Vec<String>,
}

impl Gate {
    /// Checks one request. `session` is the id of the session that the plugin has opened, if it
    /// has.
    pub fn check(
        &self,
        session: Option<&str>,
        method: &str,
        params: &Value,
    ) -> Result<Purpose, String> {
        let require = |holds: bool, what: &str| {
            if holds { Ok(()) } else { Err(format!("sent {method} with {what}")) }
        };
        let names = |id: Option<&str>| id.is_some() && params["sessionId"].as_str() == id;
        let is_allowed_mode = |mode: &Value| self.modes.iter().any(|allowed| mode == allowed);
        match method {
            "session/fork" if !self.may_fork => Err(format!("may not send {method}")),
            "session/new" | "session/resume" | "session/load" | "session/fork" => {
                require(session.is_none(), "a session already open")?;
                require(
                    method == "session/new" || names(self.reopen.as_deref()),
                    "another call's session",
                )?;
                require(params["cwd"] == *self.cwd, "a cwd of its own")?;
                require(params.get("additionalDirectories").is_none(), "more folders")?;
                require(
                    self.mcp_servers.contains(&params["mcpServers"]),
                    "MCP servers of its own",
                )?;
                Ok(Purpose::Open)
            }
            "session/set_mode"
            | "session/set_model"
            | "session/set_config_option"
            | "session/set_title"
            | "session/prompt" => {
                require(names(session), "another call's session")?;
                let sets_mode = self.mode_options.iter().any(|id| params["configId"] == **id);
                let mode = match method {
                    "session/prompt" => return Ok(Purpose::Prompt),
                    "session/set_mode" => Some(&params["modeId"]),
                    _ => sets_mode.then(|| &params["value"]),
                };
                require(mode.is_none_or(is_allowed_mode), "a mode that the call did not ask for")?;
                Ok(Purpose::Configure)
            }
            _ => Err(format!("may not send {method}")),
        }
    }

    /// Learns, from a response that lists config options, which of them set the mode.
    pub fn observe(&mut self, response: &Value) {
        let options = response["configOptions"].as_array().into_iter().flatten();
        for id in options.filter(|o| o["category"] == "mode").filter_map(|o| o["id"].as_str()) {
            if !self.mode_options.iter().any(|known| known == id) {
                self.mode_options.push(id.to_owned());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(session: Option<&str>, method: &str, params: Value) -> Result<Purpose, String> {
        let mut gate = Gate {
            cwd: "/project".to_owned(),
            mcp_servers: [json!([]), json!([])],
            may_fork: false,
            reopen: Some("earlier".to_owned()),
            modes: vec!["plan".to_owned()],
            mode_options: vec!["mode".to_owned()],
        };
        gate.observe(&json!({"configOptions": [{"id": "approval", "category": "mode"}]}));
        gate.check(session, method, &params)
    }

    #[test]
    fn what_the_host_allowed_passes() {
        let open = json!({"sessionId": "earlier", "cwd": "/project", "mcpServers": []});
        assert_eq!(check(None, "session/new", open.clone()), Ok(Purpose::Open));
        assert_eq!(check(None, "session/load", open), Ok(Purpose::Open));
        let option = json!({"sessionId": "s", "configId": "approval", "value": "plan"});
        assert_eq!(check(Some("s"), "session/set_config_option", option), Ok(Purpose::Configure));
        assert_eq!(
            check(Some("s"), "session/prompt", json!({"sessionId": "s"})),
            Ok(Purpose::Prompt)
        );
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        let option = |id| json!({"sessionId": "s", "configId": id, "value": "all"});
        let cases = [
            (None, "authenticate", json!({}), "may not send"),
            (None, "session/fork", json!({"sessionId": "earlier"}), "may not send"),
            (None, "session/new", json!({"cwd": "/", "mcpServers": []}), "cwd"),
            (None, "session/new", json!({"cwd": "/project", "mcpServers": [{}]}), "MCP servers"),
            (
                None,
                "session/new",
                json!({"cwd": "/project", "additionalDirectories": []}),
                "folders",
            ),
            (None, "session/resume", json!({"sessionId": "other"}), "another call's"),
            (None, "session/prompt", json!({}), "another call's"),
            (Some("s"), "session/new", json!({}), "already open"),
            (Some("s"), "session/prompt", json!({"sessionId": "t"}), "another call's"),
            (Some("s"), "session/set_mode", json!({"sessionId": "s", "modeId": "all"}), "a mode"),
            (Some("s"), "session/set_config_option", option("mode"), "a mode"),
            (Some("s"), "session/set_config_option", option("approval"), "a mode"),
        ];
        for (session, method, params, reason) in cases {
            let refusal = check(session, method, params).unwrap_err();
            assert!(refusal.contains(reason), "{method}: {refusal}");
        }
    }
}
