//! Notices a backend on which every call fails in the same way, so that the run can pause before it
//! has paid for all of them.

use std::collections::HashMap;

use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::text::truncate;
use agentprism_core::{ErrorCode, WorkflowError};

const LONGEST: usize = 10;
const MOST_CAUSE_BYTES: usize = 1024;

/// For each backend, the error code of its latest calls and how many in a row have had it. A resume
/// resets the count.
#[derive(Default)]
pub struct Streaks(HashMap<String, (ErrorCode, usize)>);

impl Streaks {
    /// Records how an agent call ended, and returns a pause if the streak is now too long.
    pub fn note(&mut self, backend: &str, error: Option<&WorkflowError>) -> Option<Pause> {
        let Some(WorkflowError { code, message, .. }) = error else {
            self.0.remove(backend);
            return None;
        };
        let earlier = self.0.get(backend).filter(|(earlier, _)| earlier == code);
        let count = earlier.map_or(1, |(_, count)| count + 1);
        self.0.insert(backend.to_owned(), (*code, count));
        (count >= LONGEST).then(|| {
            let cause = truncate(message, MOST_CAUSE_BYTES);
            let message = format!(
                "{LONGEST} calls in a row on backend \"{backend}\" have failed with {code}. The last: {cause}"
            );
            Pause::new(PauseReason::Failing, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a call's end. `.` is a success, and a capital is on another backend.
    fn first_pause(ends: &str) -> Option<usize> {
        let mut streaks = Streaks::default();
        ends.chars().position(|end| {
            let code = if end == 't' { ErrorCode::AgentTimeout } else { ErrorCode::Unknown };
            let error = (end != '.').then(|| WorkflowError::recoverable(code, "failed"));
            streaks.note(if end.is_uppercase() { "other" } else { "one" }, error.as_ref()).is_some()
        })
    }

    #[test]
    fn only_ten_like_failures_in_a_row_on_one_backend_pause() {
        assert_eq!(first_pause("xxxxxxxxxx"), Some(9));
        assert_eq!(first_pause("xxxxxXXXXXxxxxx"), Some(14));
        assert_eq!(first_pause("xxxxxxxxx.xxxxxxxxx"), None);
        assert_eq!(first_pause("xxxxxxxxxtxxxxxxxxx"), None);
    }
}
