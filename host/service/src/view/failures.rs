//! The work that failed or was skipped in a run that completed.

use agentprism_core::lapse::{Lapse, LapseKind};
use agentprism_core::redact::redact;
use agentprism_core::run::RunStatus;
use agentprism_core::text::counted;
use agentprism_store::{CallRecord, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failures {
    /// Such as "2 calls failed, 1 error became null in a fan-out".
    pub summary: String,
    /// The command that retries the failed work.
    pub retry: String,
    pub failed_calls: usize,
    /// The number of calls that were denied a permission because nobody could be asked.
    pub denied_calls: usize,
    pub lapses: Vec<Lapse>,
}

impl Failures {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        calls: &[CallRecord],
    ) -> Result<Option<Self>, StoreError> {
        if !Self::exist(reader, run)? {
            return Ok(None);
        }
        let denials = calls.iter().filter_map(|call| {
            let message = format!("{}: {}", call.info.label, call.denied.as_ref()?);
            Some(Lapse::new(LapseKind::Denied, message))
        });
        let shown = |lapse: Lapse| Lapse::new(lapse.kind, redact(&lapse.message).into_owned());
        let lapses: Vec<_> = denials.chain(reader.lapses(run)?).map(shown).collect();
        let count = |kinds: &[LapseKind]| lapses.iter().filter(|l| kinds.contains(&l.kind)).count();
        let failed_calls = calls.iter().filter(|call| call.has_failed()).count();
        let denied_calls = count(&[LapseKind::Denied]);
        let parts = [
            (failed_calls, "call", "failed"),
            (denied_calls, "call", "had a permission denied with nobody to ask"),
            (
                count(&[LapseKind::Thrown, LapseKind::ScriptMistake]),
                "error",
                "became null in a fan-out",
            ),
            (count(&[LapseKind::Refused]), "call", "could not be made"),
        ];
        let parts = parts.into_iter().filter(|(count, ..)| *count > 0);
        let mut parts: Vec<_> =
            parts.map(|(count, noun, what)| format!("{} {what}", counted(count, noun))).collect();
        if count(&[LapseKind::NotAwaited]) > 0 {
            parts.push("the script did not wait for all of its calls".to_owned());
        }
        let retry = match (failed_calls, denied_calls) {
            (0, 0) => super::needs::reuse_command(reader, run)?,
            (_, 0) => format!("agentprism resume {} --retry-failed", run.id),
            _ => format!("agentprism resume {} --retry-failed --permissions allow", run.id),
        };
        Ok(Some(Self { summary: parts.join(", "), retry, failed_calls, denied_calls, lapses }))
    }

    pub(super) fn exist(reader: &Reader, run: &RunRecord) -> Result<bool, StoreError> {
        Ok(run.status == RunStatus::Completed && reader.has_failures(run)?)
    }

    /// Whether another attempt could fix any of the failures. If not, the script needs an edit.
    pub fn can_retry(&self) -> bool {
        self.failed_calls + self.denied_calls > 0
    }
}
