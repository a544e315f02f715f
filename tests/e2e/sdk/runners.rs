//! A runner that the library's user supplies in place of ACP agents.

use agentprism_sdk::*;
use serde_json::{Value, json};

use super::script;
use crate::support::{World, assert_has};

struct Scripted;

impl AgentRunner for Scripted {
    fn backends(&self) -> Vec<String> {
        vec!["Mine".into(), "other".into()]
    }

    async fn run(&self, call: Call) -> Result<Value, CallFailure> {
        call.report_usage(Usage::new(2, 1, 0.5));
        match (call.prompt(), call.earlier_session()) {
            ("soft", _) => Err(CallFailure::recoverable("soft failure")),
            ("hard", _) => Err(CallFailure::fatal("hard failure")),
            ("hang", _) => std::future::pending().await,
            ("panic", _) => panic!("a bug in the runner"),
            ("may", _) => Ok(call.may("Delete it", json!({})).await.into()),
            ("quota", None) => {
                call.begin("job 7").await;
                Err(CallFailure::usage_limit("spent", None))
            }
            ("quota", Some(session)) => Ok(session.into()),
            _ => {
                call.report_text("thinking");
                Ok(json!([
                    call.backend(),
                    call.model(),
                    call.label(),
                    call.option("mode"),
                    call.schema()
                ]))
            }
        }
    }
}

#[tokio::test]
async fn it_gets_routed_calls_and_its_failures_act_as_an_agents_do() {
    let world = World::new();
    let client = world.client().runner(Scripted).permissions(Permission::Deny).build().unwrap();
    let body = "return [
        await agent('a', { label: 'x', model: 'other/m', mode: 'plan', schema: { type: 'array' } }),
        await agent('soft', { retries: 1 }), await agent('hard').catch((error) => error.message),
        await agent('hang', { timeoutMs: 1 }), await agent('panic').catch((error) => error.code),
        await agent('may'), await agent('quota'),
    ]";
    let paused = client.workflow(script(body)).run().await.unwrap();
    assert_eq!((paused.status, paused.reason.as_deref()), (Status::Paused, Some("usage_limit")));
    let outcome = client.resume(paused.run_id).run().await.unwrap();
    let routed = json!(["other", "m", "x", "plan", {"type": "array"}]);
    assert_eq!(
        outcome.result,
        json!([routed, null, "hard failure", null, "UNKNOWN", false, "job 7"])
    );
    assert_eq!((outcome.usage.cost, outcome.usage.total), (4.5, 27));

    let mut events = client.events();
    let reply = client.agent("m").schema(json!(true)).ask("a").await.unwrap();
    assert_eq!(reply.value, json!(["mine", "m", "agent", null, true]));
    while !matches!(events.next().await.unwrap().kind, AgentEventKind::Text { .. }) {}
    assert_has(client.agent("").session().await.unwrap_err(), &["no sessions"]);
    assert!(world.agent_log().is_empty());
}

#[tokio::test]
async fn the_policy_and_the_caps_hold_for_it() {
    let world = World::new().with_policy("backends = ['mine']");
    let client = world.client().runner(Scripted).build().unwrap();
    assert_eq!(client.agent("other").ask("a").await.unwrap_err().kind(), ErrorKind::Denied);
    let capped =
        client.workflow(script("for (;;) await agent('a')")).limits(Limits::new().max_cost(1.0));
    let outcome = capped.run().await.unwrap();
    assert_eq!((outcome.reason.as_deref(), outcome.usage.cost), (Some("budget"), 1.0));
}

#[tokio::test]
async fn its_answers_are_checked_and_it_is_given_no_later_turn() {
    let world = World::new();
    let client = world.client().runner(Scripted).build().unwrap();
    let body = "const first = agent('quota'); await first;
        return [await agent('a', { schema: { type: 'object' } }).catch((error) => error.code), await first.queue('b')]";
    let paused = client.workflow(script(body)).run().await.unwrap();
    let outcome = client.resume(paused.run_id).run().await.unwrap();
    assert_eq!(outcome.result, json!(["SCHEMA_NONCOMPLIANCE", null]));
    assert_has(format!("{:?}", outcome.failed_calls), &["holds no conversations"]);
}
