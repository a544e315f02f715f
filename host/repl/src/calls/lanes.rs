//! Which turn goes next. A lane is one session and its turns, named after the call that opened it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use agentprism_core::agent::{Prompt, model_spec};
use agentprism_engine::session::SessionWork;
use serde::Serialize;
use tokio::time::Instant;

use super::link::Job;
use super::seat::Seat;

const MOST_TASK_CHARS: usize = 200;

/// It has only the lanes with turns or an open session. The rest are in the store.
#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<String, Lane>,
    /// By request, which is oldest first.
    waiting: BTreeMap<u32, Turn>,
    active: usize,
}

struct Lane {
    seat: Arc<Seat>,
    model_spec: String,
    task: String,
    active: Option<Turn>,
    waiting: usize,
    /// While it is steered or closed, no turn starts.
    holds: usize,
    used_at: Instant,
}

struct Turn {
    lane: String,
    task: String,
    job: Arc<Job>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    call_id: &'a str,
    model_spec: &'a str,
    task: &'a str,
    state: Phase,
    supports_steering: bool,
    queued_turns: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Phase {
    Queued,
    Opening,
    Running,
    Idle,
}

fn summary(prompt: &Prompt) -> String {
    match prompt.text.char_indices().nth(MOST_TASK_CHARS) {
        Some((end, _)) => format!("{}…", &prompt.text[..end]),
        None => prompt.text.clone(),
    }
}

impl Lane {
    fn is_free(&self) -> bool {
        self.active.is_none() && self.holds == 0
    }

    fn phase(&self) -> Phase {
        match &self.active {
            Some(_) if self.seat.session().is_some() => Phase::Running,
            Some(_) => Phase::Opening,
            None if self.waiting > 0 => Phase::Queued,
            None => Phase::Idle,
        }
    }

    fn row<'a>(
        &'a self,
        call_id: &'a str,
        task: &'a str,
        state: Phase,
        queued_turns: usize,
    ) -> (&'a str, Row<'a>) {
        let supports_steering = self.seat.session().is_some_and(|session| session.can_steer());
        (
            call_id,
            Row {
                call_id,
                model_spec: &self.model_spec,
                task,
                state,
                supports_steering,
                queued_turns,
            },
        )
    }
}

impl Lanes {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub fn enqueue(
        &mut self,
        name: &str,
        founding: &SessionWork,
        prompt: &Prompt,
        job: Arc<Job>,
        seat: impl FnOnce() -> Seat,
    ) {
        let lane = self.lanes.entry(name.to_owned()).or_insert_with(|| Lane {
            seat: seat().into(),
            model_spec: model_spec(&founding.setup.backend, founding.setup.model.as_deref()),
            task: summary(&founding.prompt),
            active: None,
            waiting: 0,
            holds: 0,
            used_at: Instant::now(),
        });
        lane.waiting += 1;
        self.waiting
            .insert(job.request, Turn { lane: name.to_owned(), task: summary(prompt), job });
    }

    /// The oldest turn whose lane is free, with that lane, if it has one of its `slots`.
    pub fn next(&self, slots: impl Fn(&Job) -> usize) -> Option<(String, Arc<Job>)> {
        let turn = self.waiting.values().find(|turn| self.lanes[&turn.lane].is_free())?;
        (self.active < slots(&turn.job)).then(|| (turn.lane.clone(), turn.job.clone()))
    }

    pub fn begin_turn(&mut self, name: &str, job: &Job) -> Option<Arc<Seat>> {
        let lane = self.lanes.get_mut(name)?;
        lane.active = Some(self.waiting.remove(&job.request)?);
        lane.waiting -= 1;
        self.active += 1;
        Some(lane.seat.clone())
    }

    pub fn end_turn(&mut self, name: &str) {
        self.active -= 1;
        self.change(name, |lane| (lane.active, lane.used_at) = (None, Instant::now()));
    }

    pub fn remove_waiting(&mut self, request: u32) {
        self.waiting
            .remove(&request)
            .inspect(|turn| self.change(&turn.lane, |lane| lane.waiting -= 1));
    }

    pub fn hold(&mut self, name: &str) -> Option<Arc<Seat>> {
        self.change(name, |lane| lane.holds += 1);
        self.seat(name)
    }

    pub fn release(&mut self, name: &str) {
        self.change(name, |lane| lane.holds -= 1);
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Lane)) {
        let Some(lane) = self.lanes.get_mut(name) else { return };
        change(lane);
        if lane.is_free() && lane.waiting == 0 && lane.seat.session().is_none() {
            self.lanes.remove(name);
        }
    }

    pub fn seat(&self, name: &str) -> Option<Arc<Seat>> {
        self.lanes.get(name).map(|lane| lane.seat.clone())
    }

    /// The turn that a lane runs, or else the one that it would run next.
    pub fn current(&self, name: &str) -> Option<Arc<Job>> {
        let next = || self.waiting.values().find(|turn| turn.lane == name);
        self.lanes.get(name)?.active.as_ref().or_else(next).map(|turn| turn.job.clone())
    }

    /// Each with the end of its last turn.
    pub fn idle(&self) -> impl Iterator<Item = (Instant, String)> {
        let idle = self.lanes.iter().filter(|(_, lane)| lane.is_free() && lane.waiting == 0);
        idle.map(|(name, lane)| (lane.used_at, name.clone()))
    }

    pub fn rows(&self) -> BTreeMap<&str, Row<'_>> {
        let mut rows = BTreeMap::new();
        for (name, lane) in &self.lanes {
            rows.extend(
                lane.active
                    .as_ref()
                    .map(|turn| lane.row(&turn.job.name, &turn.task, lane.phase(), 0)),
            );
            rows.extend([lane.row(name, &lane.task, lane.phase(), lane.waiting)]);
        }
        for Turn { lane, task, job } in self.waiting.values() {
            let lane_of = &self.lanes[lane];
            let behind = if job.name == *lane { lane_of.waiting - 1 } else { 0 };
            rows.extend([lane_of.row(&job.name, task, Phase::Queued, behind)]);
        }
        rows
    }
}
