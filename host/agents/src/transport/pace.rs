//! When to cancel a turn that has reached a cap.
//!
//! A cancel kills the command that is running, and may leave its work half done. A cap is reached
//! when the agent reports the usage of a request, and most agents do that just before they start
//! that request's tools. So the turn is given time for those tools, as long as it makes no further
//! request.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// How long to wait from a request's report for its first tool to start.
const FIRST_TOOL_WAIT: Duration = Duration::from_secs(2);
/// How long to wait from the end of a tool for the next tool of the same reply to start.
const NEXT_TOOL_WAIT: Duration = Duration::from_millis(250);
/// How long to wait for the rest of a message that may be the answer.
const MESSAGE_WAIT: Duration = Duration::from_secs(2);
/// A report this soon after a tool's start or end belongs to the request that asked for the tool.
const REPORT_LAG: Duration = Duration::from_millis(500);

/// The order and times of a turn's requests to its model, tool calls and text.
#[derive(Default)]
pub struct Pace {
    requests: u32,
    requests_since_text: u32,
    tools: Tools,
    /// Whether the latest report came just after a tool began, and so shows no further request.
    is_last_report_of_running_tool: bool,
}

#[derive(Default, Clone, Copy)]
enum Tools {
    #[default]
    None,
    /// A request was reported at this time, and none of its tools has started.
    Expected(Instant),
    Running(Instant),
    Ended(Instant),
}

/// The moment at which a turn reached the cap.
#[derive(Clone, Copy)]
pub struct Mark {
    at: Instant,
    requests: u32,
}

impl Pace {
    pub fn note_text(&mut self) {
        self.requests_since_text = 0;
    }

    pub fn note_tools(&mut self, is_any_running: bool, now: Instant) {
        self.tools = match (self.tools, is_any_running) {
            (Tools::Running(_), false) => Tools::Ended(now),
            (same @ Tools::Running(_), true) | (same, false) => same,
            (_, true) => Tools::Running(now),
        };
    }

    pub fn note_request(&mut self, now: Instant) {
        self.requests = self.requests.saturating_add(1);
        self.requests_since_text = self.requests_since_text.saturating_add(1);
        self.is_last_report_of_running_tool = false;
        match self.tools {
            Tools::Running(since) => self.is_last_report_of_running_tool = now < since + REPORT_LAG,
            Tools::Ended(at) if now < at + REPORT_LAG => {}
            _ => self.tools = Tools::Expected(now),
        }
    }

    pub fn mark(&self, now: Instant) -> Mark {
        Mark { at: now, requests: self.requests }
    }

    /// When to cancel, unless the agent does something before then.
    pub fn time_to_cancel(&self, mark: Mark, is_in_message: bool) -> Instant {
        let is_spending =
            self.requests - mark.requests > u32::from(self.is_last_report_of_running_tool);
        let for_tools = match self.tools {
            _ if is_spending => mark.at,
            Tools::None => mark.at,
            Tools::Running(_) => mark.at + LONGEST_WAIT,
            Tools::Expected(since) => since + FIRST_TOOL_WAIT,
            Tools::Ended(at) => at + NEXT_TOOL_WAIT,
        };
        let may_be_answering = is_in_message && self.requests_since_text <= 1;
        let for_message = if may_be_answering { mark.at + MESSAGE_WAIT } else { mark.at };
        for_tools.max(for_message).min(mark.at + LONGEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes events with their times in milliseconds, and gives the time of the cancel.
    fn cancel_time(events: &[(u64, &str)]) -> u128 {
        let (start, mut pace, mut mark) = (Instant::now(), Pace::default(), None);
        let (mut is_in_message, mut due) = (false, None);
        for (millis, event) in events {
            let now = start + Duration::from_millis(*millis);
            if due.is_some_and(|due| due <= now) {
                break;
            }
            match *event {
                "report" => pace.note_request(now),
                "start" | "end" => pace.note_tools(*event == "start", now),
                "text" => pace.note_text(),
                _ => mark = Some(pace.mark(now)),
            }
            is_in_message = *event == "text" || (is_in_message && *event != "start");
            due = mark.map(|mark| pace.time_to_cancel(mark, is_in_message).max(now));
        }
        (due.unwrap() - start).as_millis()
    }

    #[test]
    fn the_tools_of_the_request_that_reached_the_cap_run_to_their_end() {
        let first = [(0, "report"), (0, "cap"), (80, "start"), (3000, "end")];
        assert_eq!(cancel_time(&first), 3250);
        assert_eq!(cancel_time(&[&first[..], &[(3050, "start"), (6000, "end")]].concat()), 6250);
        assert_eq!(cancel_time(&[(0, "start"), (10, "cap"), (90, "report"), (900, "end")]), 1150);
    }

    #[test]
    fn a_request_that_is_on_its_way_is_not_waited_for() {
        assert_eq!(cancel_time(&[(0, "report"), (80, "start"), (90, "end"), (900, "cap")]), 900);
        assert_eq!(cancel_time(&[(0, "start"), (90, "end"), (400, "report"), (400, "cap")]), 400);
    }

    #[test]
    fn a_subagent_is_stopped_at_its_next_request() {
        assert_eq!(cancel_time(&[(0, "start"), (600, "cap"), (1500, "report")]), 1500);
        assert_eq!(cancel_time(&[(0, "start"), (0, "cap"), (50, "report"), (99, "report")]), 99);
    }

    #[test]
    fn every_wait_has_an_end() {
        assert_eq!(cancel_time(&[(0, "report"), (0, "cap")]), 2000);
        assert_eq!(cancel_time(&[(0, "text"), (50, "cap"), (1000, "text")]), 2050);
        assert_eq!(cancel_time(&[(0, "start"), (50, "cap"), (10_000, "end")]), 10_050);
    }
}
