//! Remembers what was asked of a client that answers by repeating its request.
//!
//! `requestState` is only a random key to that record, so a client can neither read nor forge the
//! state.

use std::collections::{BTreeMap, VecDeque};

use agentprism_core::approval::Terms;
use agentprism_core::checkpoint::CheckpointKind;
use agentprism_core::{CallIndex, RunId};
use agentprism_service::ResumeRequest;
use parking_lot::Mutex;
use rmcp::model::JsonObject;
use serde_json::Value;
use sha2::Sha256;

const MOST_OPEN: usize = 1024;

pub enum Asked {
    /// The call sites that need a model, in the order of the form's fields.
    Models(Vec<String>),
    Checkpoint(RunId, CallIndex, CheckpointKind),
    Permission(RunId, String),
    Approval(Vec<Terms>, Waiting),
}

pub enum Waiting {
    /// A run waits to start. Holds the default backend and the models already chosen for its call
    /// sites.
    Start(Option<String>, BTreeMap<String, String>),
    Resume(Box<ResumeRequest>),
}

pub type Digest = [u8; 32];

pub fn digest(arguments: &JsonObject) -> Digest {
    let mut arguments = Value::Object(arguments.clone());
    arguments.sort_all_objects();
    <Sha256 as sha2::Digest>::digest(arguments.to_string()).into()
}

#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<(String, Digest, Asked)>>);

impl Tickets {
    pub fn issue(&self, arguments: Digest, asked: Asked) -> String {
        let (ticket, mut open) = (uuid::Uuid::new_v4().to_string(), self.0.lock());
        open.truncate(MOST_OPEN - 1);
        open.push_front((ticket.clone(), arguments, asked));
        ticket
    }

    /// Takes the question that a ticket stands for. A ticket works once, so a request that is sent
    /// twice cannot start two runs.
    pub fn redeem(&self, ticket: &str, arguments: Digest) -> Option<Asked> {
        let mut open = self.0.lock();
        let position =
            open.iter().position(|(known, given, _)| known == ticket && *given == arguments)?;
        open.remove(position).map(|(.., asked)| asked)
    }
}
