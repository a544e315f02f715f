//! Adds a person's text to a running turn.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{AnswerChannel, Prompt, Steering};
use agentprism_core::run::ControlReply;

use crate::tracker::Tracker;

/// How long a steering text waits for a turn that is starting, and for its agent to take it.
const STEERING_WAIT: Duration = Duration::from_secs(8);
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub async fn steer(tracker: Arc<Tracker>, text: String, channel: AnswerChannel) -> ControlReply {
    let prompt = Prompt::from(&*text);
    let mut is_with_agent = false;
    let deliver = async {
        while !tracker.has_stopped() {
            if let Some(session) = tracker.session().filter(|_| !tracker.is_off_record()) {
                is_with_agent = true;
                match session.steer(&prompt).await.map_err(|error| error.to_string())? {
                    Steering::Injected => return Ok(()),
                    Steering::Idle => is_with_agent = false,
                    Steering::Unsupported => {
                        let advice = if tracker.workers.agents.is_remote() {
                            ""
                        } else {
                            ". `agentprism attach` opens its session"
                        };
                        return Err(format!("its agent takes no text during a turn{advice}"));
                    }
                }
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
        Err("its turn ended first".to_owned())
    };
    let problem = match tokio::time::timeout(STEERING_WAIT, deliver).await {
        Ok(Ok(())) => {
            tracker.note_steered(text, channel);
            return ControlReply::Done;
        }
        Ok(Err(problem)) => problem,
        Err(_) if is_with_agent => {
            tracker.note_steered(text, channel);
            "its agent was sent the text, and has not said that it took it".to_owned()
        }
        Err(_) => {
            "its agent is in no turn now. It is starting, or it waits to try again".to_owned()
        }
    };
    ControlReply::Refused(problem)
}
