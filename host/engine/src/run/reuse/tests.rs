//! The matcher, with no script, store or agent.

use std::collections::HashMap;
use std::sync::Arc;

use agentprism_calls::TurnLink;
use agentprism_core::CallIndex;
use agentprism_core::call::{CallInfo, CallKind, CallState};
use agentprism_store::{CallPlan, Candidate, ReusePlan};
use serde_json::json;

use super::{Due, Matcher, ReusePolicy, Waits};
use crate::run::calls::{AgentWork, Call, Lineage, Work};

/// Each word is a call: its prompt, then `:LABEL`, `<N` if it goes on from call N, and last `!` if it
/// failed or `?` if it never finished. The prompt `unsent` never reached a session.
/// A call's label is its prompt unless it has another.
fn calls(script: &str) -> Vec<(Call, CallState)> {
    let mut made: Vec<(Call, CallState)> = Vec::new();
    for (index, word) in (0..).map(CallIndex).zip(script.split(' ')) {
        let (word, state) = match word.split_at(word.len() - 1) {
            (word, "!") => (word, CallState::Failed),
            (word, "?") => (word, CallState::Unfinished),
            _ => (word, CallState::Done),
        };
        let (word, before) = word.split_once('<').map_or((word, None), |(word, before)| {
            (word, Some(&made[before.parse::<usize>().unwrap()].0))
        });
        let (prompt, label) = word.split_once(':').unwrap_or((word, word));
        let work = AgentWork {
            alternatives: Vec::new(),
            request: Arc::default(),
            link: TurnLink::first(index),
            after: None,
            may_be_followed: true,
            fallback: None,
            retries: 0,
            may_reuse: true,
        };
        let info = CallInfo::new(index, CallKind::Agent, label.to_owned());
        let call = Call {
            request: index.0,
            info: CallInfo { follows: before.map(|call| call.info.index), ..info },
            work: Work::Agent(work),
            identity: format!("{prompt}.{}", before.map_or("", |call| &call.identity)),
            access: Default::default(),
            family: None,
            after: 0,
            lineage: Lineage::Same(0),
            plan: CallPlan::default(),
            used_before: Default::default(),
            sees_other_files: false,
            advance_answer: None,
            answer: None,
        };
        made.push((call, state));
    }
    made
}

/// Makes all the calls of `now` at once. For each, `expected` has the earlier call whose result it
/// gets, or else why it runs, with `@N` if it goes on in the session of earlier call N.
#[track_caller]
fn check_in(run: &str, rerun: &[&str], before: &str, now: &str, expected: &str) {
    let candidate = |(Call { info, identity, .. }, state): (Call, CallState)| Candidate {
        seq: info.index.0 as usize,
        call: info.index.0 as usize,
        after: 0,
        kind: info.kind,
        label: info.label.clone(),
        identity,
        state,
        is_used: false,
        decision: None,
        answer: None,
        took_default: false,
        was_cancelled: false,
        follows: info.follows.map(|call| call.to_string()),
        plan: CallPlan {
            turn: Some(info.index.to_string()),
            session: (info.label != "unsent").then(|| info.index.to_string().as_str().into()),
            ..CallPlan::default()
        },
    };
    let rerun = rerun.iter().map(|glob| (*glob).to_owned()).collect();
    let plan = ReusePlan {
        from: "a-a".parse().unwrap(),
        attempt: 1,
        rerun,
        drops_unreached: false,
        restarts: Default::default(),
    };
    let candidates = calls(before).into_iter().map(candidate).collect();
    let mut matcher = Matcher::new(
        &run.parse().unwrap(),
        Some(&plan),
        (candidates, Default::default()),
        false,
        false,
    );

    let mut found = HashMap::new();
    for Call { info, plan, .. } in
        matcher.plan(calls(now).into_iter().map(|(call, _)| call).collect())
    {
        let session = plan.session.map(|session| format!("@{}", session.id)).unwrap_or_default();
        found.insert(info.index.0, format!("{}{session}", json!(plan.reuse).as_str().unwrap()));
    }
    let waits = Waits { for_timers: false, for_live_calls: false };
    while let Some(Due::Earlier(seq, call)) = matcher.next(waits) {
        found.insert(call.info.index.0, seq.to_string());
    }
    let found: Vec<_> = (0..found.len() as u32).map(|index| &*found[&index]).collect();
    assert_eq!(found.join(" "), expected);
}

#[track_caller]
fn check(before: &str, now: &str, expected: &str) {
    check_in("b-b", &[], before, now, expected);
}

#[track_caller]
fn check_retry(before: &str, now: &str, expected: &str) {
    check_in("a-a", &[], before, now, expected);
}

#[test]
fn a_call_is_matched_by_what_it_asks_and_not_by_its_place() {
    check("a b c", "c new a", "2 new 0");
    check("a:x", "b:x", "prompt-changed");
}

#[test]
fn equal_calls_go_by_label_and_then_by_age() {
    check("a:x a:y a:z", "a:new a:x a:other a:more", "1 0 2 already-used");
}

#[test]
fn only_a_result_is_reused() {
    check("a! b?", "a b", "failed-before unfinished-before");
}

#[test]
fn a_call_that_must_run_again_keeps_its_result_from_an_equal_one() {
    check_in("b-b", &["x"], "a:x", "a:x a:y", "rerun already-used");
}

#[test]
fn a_follow_up_stays_with_its_own_conversation() {
    check("a:x a:y b:p<0 b:q<1", "a:y a:x b:p<0 b:q<1", "1 0 3 2");
    check("a:x a:y b<0", "a:y b<0", "1 earlier-change");
}

#[test]
fn what_follows_a_live_turn_is_live() {
    check("a b<0 c<1", "a new<0 c<1", "0 new earlier-change");
    check("a! b<0", "a b<0", "failed-before earlier-change");
    check_in("b-b", &["a"], "a b<0", "a b<0", "rerun earlier-change");
}

#[test]
fn a_retry_goes_on_in_a_session_only_if_nothing_has_followed_there() {
    check_retry("a? b!", "a b", "unfinished-before@0 failed-before");
    check_retry("a b<0!", "a b<0", "0 failed-before@1");
    check_retry("a b<0! c<1", "a b<0 c<1", "0 failed-before earlier-change");
    check_retry("a b<0! unsent<1! c<2", "a b<0", "0 failed-before");
    check_retry("a! b<0?", "a b<0", "failed-before earlier-change");
}
