//! A run's events, a page at a time.

use agentprism_core::RunId;
use agentprism_core::event::Projection;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_store::{EventRecord, Reader, RunRecord};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{EventCursor, ServiceError};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventPage {
    schema_version: u32,
    pub run_id: RunId,
    pub stream_id: String,
    pub workflow_name: String,
    pub mock: bool,
    pub status: RunStatus,
    /// The run is not running.
    finalized: bool,
    after: u64,
    /// The `seq` of the run's last event.
    pub end_cursor: u64,
    /// The `seq` of the last event here, to read on from.
    pub cursor: u64,
    pub has_more: bool,
    pub events: Vec<EventLine>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventLine {
    version: u32,
    stream_id: String,
    run_id: RunId,
    seq: u64,
    pub timestamp: Timestamp,
    /// An `Event`, with `runId` and `scope` added.
    #[schemars(extend("type" = "object", "properties" = {"type": {"type": "string"}}))]
    #[schemars(extend("required" = ["type"], "additionalProperties" = true))]
    pub event: Value,
    projection: Projection,
}

impl EventPage {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        from: &EventCursor,
        count: usize,
    ) -> Result<Self, ServiceError> {
        let (id, end) = (&run.id, reader.last_event(run)?);
        if let Some(expected) =
            from.stream_id.as_ref().filter(|expected| **expected != run.stream_id)
        {
            let problem =
                format!("the events of run {id} are stream {}, and not {expected}", run.stream_id);
            return Err(ServiceError::BadCursor { code: "STREAM_MISMATCH", problem });
        }
        if from.after > end {
            let problem = format!("the last event of run {id} is {end}");
            return Err(ServiceError::BadCursor { code: "CURSOR_AHEAD", problem });
        }
        let records = reader.events(run, from.after, count)?;
        let cursor = records.last().map_or(from.after, |record| record.seq);
        let line = |EventRecord { seq, at, mut event, projection }| {
            if let Some(fields) = event.as_object_mut() {
                fields.extend(["runId", "scope"].map(|key| (key.to_owned(), json!(id))));
            }
            EventLine {
                version: 1,
                stream_id: run.stream_id.clone(),
                run_id: id.clone(),
                seq,
                timestamp: at,
                event,
                projection,
            }
        };
        Ok(Self {
            run_id: id.clone(),
            stream_id: run.stream_id.clone(),
            workflow_name: run.name.clone(),
            mock: run.mock,
            status: run.status,
            cursor,
            schema_version: 1,
            finalized: run.status != RunStatus::Running,
            after: from.after,
            end_cursor: end,
            has_more: cursor < end,
            events: records.into_iter().map(line).collect(),
        })
    }
}
