//! The backend for Gemini CLI, through `gemini --acp`.
//!
//! ACP reports neither the usage of subagents nor why a reply ended. Both are in the record of
//! responses that Gemini writes if asked. The record names no session, so each session needs a
//! process of its own.

mod limits;
mod responses;

use std::cell::RefCell;

use agentprism_plugin_api::backend::records::Log;
use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, Launch, Limits, PRIVATE, Process,
    RpcError, Selector, Session, Sharing, Surroundings, Tokens, standard,
};
use serde_json::Value;

use crate::responses::Recorded;

const VERSION: &str = "0.72.0";
const WAKE_MS: u32 = 100;
/// `auto` chooses a model for each turn, and is priced as the dearest model that it chooses.
const PRICES: [(&str, [f64; 4]); 17] = [
    ("auto*", [2.0, 12.0, 0.2, 2.0]),
    ("gemini-2.5-flash", [0.3, 2.5, 0.03, 0.3]),
    ("gemini-2.5-flash-lite", [0.1, 0.4, 0.01, 0.1]),
    ("gemini-2.5-pro", [1.5, 7.5, 0.15, 1.5]),
    ("gemini-3-flash-preview", [0.5, 3.0, 0.05, 0.5]),
    ("gemini-3.1-flash-lite*", [0.25, 1.5, 0.025, 0.25]),
    ("gemini-3.1-pro*", [2.0, 12.0, 0.2, 2.0]),
    ("gemini-3.5-flash", [1.5, 9.0, 0.15, 1.5]),
    ("gemini-3.5-flash-lite", [0.3, 2.5, 0.03, 0.3]),
    ("gemini-3.6-flash", [1.5, 7.5, 0.15, 1.5]),
    ("gemini-3.7-flash", [1.5, 7.5, 0.15, 1.5]),
    ("gemini-3.8-flash", [1.5, 7.5, 0.15, 1.5]),
    ("gemini-4-argon", [4.0, 20.0, 0.2, 4.0]),
    ("gemini-4-carbon", [4.0, 20.0, 0.2, 4.0]),
    ("gemini-4-hydrogen", [1.5, 7.5, 0.075, 1.5]),
    ("gemini-4-neon", [3.0, 15.0, 0.15, 3.0]),
    ("gemini-helium", [1.5, 7.5, 0.075, 1.5]),
];

thread_local! {
    /// A prompt whose first request failed. Gemini drops it, so the next prompt must bring it along.
    static DROPPED: RefCell<Vec<Value>> = const { RefCell::new(Vec::new()) };
}

struct Gemini;

impl Backend for Gemini {
    fn describe() -> Descriptor {
        let package = format!("@google/gemini-cli@{VERSION}");
        Descriptor::new("gemini")
            .launch("gemini", &["--acp"])
            .launch_with(Launch::npx(&package).arg("--acp"))
            .install("npm install -g @google/gemini-cli")
            // Otherwise Gemini relaunches itself as a second process.
            .env("GEMINI_CLI_NO_RELAUNCH", "1")
            .full_access_modes(&["yolo"])
            .auth_method("oauth-personal", None, "run `gemini` and sign in")
            .auth_method("gemini-api-key", Some("GEMINI_API_KEY"), "set GEMINI_API_KEY")
            .sharing(Sharing::Exclusive)
            .with_output_tool()
            .needs(&["~/.gemini"], &["GEMINI_*", "GOOGLE_*"])
            .reads(&["$GOOGLE_APPLICATION_CREDENTIALS"])
            .settings_in(
                &["~/.gemini", "$GEMINI_CLI_HOME/.gemini"],
                &[
                    "settings.json",
                    ".env",
                    "GEMINI.md",
                    "agents/",
                    "commands/",
                    "extensions/",
                    "policies/",
                    "skills/",
                ],
            )
    }

    fn facts() -> Facts {
        Facts::default()
            .tested_with(VERSION)
            .reporting_no_cost()
            .prices("2026-12-21", &PRICES)
            .adding_arguments()
            .changing(&["NODE_OPTIONS"])
            .records(&limits::SYSTEM_POLICIES)
            .state(&["$GEMINI_CLI_HOME/.gemini"])
            .reaching(&[
                "aiplatform.googleapis.com:443",
                "${GOOGLE_CLOUD_LOCATION}-aiplatform.googleapis.com:443",
                "cloudcode-pa.googleapis.com:443",
                "generativelanguage.googleapis.com:443",
                "oauth2.googleapis.com:443",
            ])
            .base_urls(&["GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"])
            .terminal(&["gemini", "--resume", "${SESSION}"])
    }

    fn plan(limits: &Limits, around: &Surroundings) -> Result<Process, String> {
        let users_options = around.variable("NODE_OPTIONS").unwrap_or_default();
        // In a folder that it does not trust, Gemini drops the session's MCP servers in silence.
        let process = Process::default()
            .arg("--skip-trust")
            .arg(format!("--record-responses={}", responses::path()))
            .file("preload.mjs", include_str!("../js/preload.js"))
            .env("NODE_OPTIONS", format!("{users_options} --import \"{PRIVATE}/preload.mjs\""));
        limits::add_to(process, limits)
    }

    fn configure(session: &mut Session) -> Result<(), Failure> {
        limits::check_in_force(&session.settings().limits)?;
        standard::configure::<Self>(session)
    }

    fn take_turn(session: &Session, mut params: Value) -> Result<Answer, Failure> {
        let mut first = DROPPED.take();
        if let Some(prompt) = params["prompt"].as_array_mut() {
            if first.is_empty() {
                first.clone_from(prompt);
            } else if first != *prompt {
                prompt.splice(..0, first.clone());
            }
        }
        let (mut log, mut recorded) = (Log::from_end(responses::path()), Recorded::default());
        let selectors = [Selector::update("usage_update")];
        let mut turn = session.follow(params, &selectors).waking_every(WAKE_MS);
        turn.by_ref().for_each(|_| recorded.read(&mut log));
        let mut reply = turn.finish();
        recorded.read(&mut log);
        if (reply.response.is_err() || recorded.has_broken_off) && !recorded.has_whole_reply {
            DROPPED.set(first);
        }
        if recorded.tally.is_empty()
            && let Ok(response) = &reply.response
        {
            // The record is missing, so only the main agent's tokens are known.
            recorded.tally.add(None, Tokens::of_acp(&response["usage"]).with_cache_apart(), None);
            recorded.tally.report(true);
        } else if reply.was_cancelled
            || recorded.has_broken_off
            || (reply.response.is_err() && !reply.messages.is_empty())
        {
            // The tokens of a reply that breaks off are not recorded.
            recorded.tally.report(true);
        }
        // Gemini gives `max_tokens` only for a prompt that is too large to send.
        if reply.response.as_ref().is_ok_and(|response| response["stopReason"] == "max_tokens") {
            return Err(Failure::new(FailureKind::ContextOverflow, "the prompt is too large"));
        }
        let whole = recorded.answer(&reply.messages);
        reply.messages.extend(whole);
        let answer = standard::answer::<Self>(reply)?;
        let (kind, problem) = match recorded.last_reason.as_deref() {
            None if recorded.has_broken_off => {
                return Err(Failure::new(FailureKind::Passing, "a reply of the model broke off"));
            }
            None | Some("STOP") => return Ok(answer),
            Some("MAX_TOKENS") => {
                (FailureKind::Truncated, "was cut off at the model's token limit")
            }
            Some("SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII") => {
                (FailureKind::Refusal, "was stopped by a content filter")
            }
            Some(_) => (FailureKind::Other, "did not finish"),
        };
        Err(Failure::new(
            kind,
            format!("the reply {problem} ({})", recorded.last_reason.unwrap_or_default()),
        ))
    }

    /// The error's code is the provider's HTTP status, or 500 for any other fault.
    fn classify(error: &RpcError) -> FailureKind {
        match u64::try_from(error.code) {
            Ok(_) if error.message.contains("is not found for API version") => {
                FailureKind::NoSuchModel
            }
            Ok(404) => FailureKind::NoSuchModel,
            Ok(status) => standard::classify_status(status, &error.message),
            Err(_) => standard::classify(error),
        }
    }
}

agentprism_plugin_api::export_backend!(Gemini);
