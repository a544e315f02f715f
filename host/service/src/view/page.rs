//! A completed run's exact result, a part at a time.

use agentprism_core::RunId;
use agentprism_core::run::RunStatus;
use agentprism_store::{Reader, RunRecord};
use serde::Serialize;

use super::Failures;
use crate::ServiceError;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResultPage {
    action: &'static str,
    pub run_id: RunId,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failures: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mock: bool,
    mime_type: &'static str,
    encoding: &'static str,
    total_bytes: usize,
    pub offset: usize,
    end_offset: usize,
    pub has_more: bool,
    /// A part of the result's JSON, cut at character boundaries.
    pub chunk: String,
}

impl ResultPage {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        offset: usize,
        most_bytes: usize,
    ) -> Result<Self, ServiceError> {
        let no_result = || ServiceError::NoResult { id: run.id.clone(), status: run.status };
        let total_bytes = run.result_bytes.ok_or_else(no_result)?;
        if offset > total_bytes {
            return Err(ServiceError::Input(format!(
                "offset {offset} is past the result's {total_bytes} bytes"
            )));
        }
        let bytes = reader.result(run, offset, most_bytes)?;
        let chunk = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if chunk.is_empty() && offset != total_bytes {
            return Err(ServiceError::Input(format!(
                "offset {offset} is not the start of a character in the result's {total_bytes} \
                 bytes. Use 0, or the endOffset of the page before"
            )));
        }
        let end_offset = offset + chunk.len();
        Ok(Self {
            action: "result",
            run_id: run.id.clone(),
            status: run.status,
            has_failures: Failures::exist(reader, run)?,
            mock: run.mock,
            mime_type: "application/json",
            encoding: "utf-8",
            total_bytes,
            offset,
            end_offset,
            has_more: end_offset < total_bytes,
            chunk: chunk.to_owned(),
        })
    }
}
