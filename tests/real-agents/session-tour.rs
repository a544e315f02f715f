//! Takes a backend through what only the library does, and prints what it saw as JSON.
//!
//! `session-tour BACKEND` holds a session. With `PROVIDER API URL` too, it sets that provider.

use std::sync::Arc;
use std::time::Duration;

use agentprism_agents::handlers::Handlers;
use agentprism_agents::{Agents, Provider};
use agentprism_core::agent::{
    Activity, CallError, CallObserver, Opening, Permission, PermissionResolver, Setup,
};
use agentprism_core::config::{Config, Environment};
use agentprism_sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::Notify;

#[derive(Default)]
struct Observer {
    hangs: Notify,
}

#[async_trait::async_trait]
impl CallObserver for Observer {
    fn activity(&self, activity: Activity) {
        if matches!(activity, Activity::Text { chunk: "working", .. }) {
            self.hangs.notify_one();
        }
    }

    async fn back_off(&self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        &Permission::Deny
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    agentprism_process::use_helper(which::which("agentprism")?);
    let config = Config::load(Environment::current()?)?;
    let args: Vec<String> = std::env::args().skip(1).collect();
    let setup = Setup {
        label: "tour".to_owned(),
        backend: args[0].clone(),
        cwd: config.environment.cwd.clone(),
        developer_instructions: Some("Sign every answer.".to_owned()),
        ..Setup::default()
    };
    let agents = Agents::new(config.clone(), Sandbox::new(config.cache_dir), Handlers::default());
    let seen = match &args[1..] {
        [id, api, url] => through_provider(&agents, setup, id, api, url).await,
        _ => hold(&agents, setup).await,
    };
    agents.shutdown().await;
    println!("{}", seen?);
    Ok(())
}

async fn hold(agents: &Agents, setup: Setup) -> Result<Value, CallError> {
    let observer = Arc::new(Observer::default());
    let scope = Arc::new(agents.scope_of(&setup.cwd)?);
    let open = |opening| scope.clone().hold(setup.clone(), opening, observer.clone());
    let (recall, hang, aside) =
        ("@fake recall say first".into(), "@fake hang".into(), "Be brief.".into());

    let session = open(Opening::Fresh).await?;
    let id = session.id().to_owned();
    session.prompt(&"@fake say first".into()).await?;
    let mut seen = json!({"recalls": session.prompt(&recall).await?});
    seen["steerIdle"] = json!(format!("{:?}", session.steer(&aside).await?));
    let (hung, steered) = tokio::join!(session.prompt(&hang), async {
        observer.hangs.notified().await;
        let steered = session.steer(&"@fake hang".into()).await;
        session.cancel().await;
        steered
    });
    seen["steerBusy"] = json!(format!("{:?}", steered?));
    seen["cancelled"] = json!(hung.is_err_and(|error| error.to_string().contains("cancelled")));
    seen["afterCancel"] = session.prompt(&"@fake say last".into()).await?;
    session.close().await;

    let is_listed = async || {
        let page = agents.list_sessions(&setup.backend, Some(&setup.cwd), None).await?;
        Ok::<_, CallError>(page.sessions.iter().any(|stored| stored.session_id == id))
    };
    seen["isListed"] = json!(is_listed().await.unwrap_or(false));
    let loaded = open(Opening::Load(id.as_str().into())).await?;
    seen["loadedTurn"] = json!(format!("{:?}", loaded.loaded_turn().await?));
    loaded.close().await;
    let resumed = open(Opening::Resume(id.as_str().into())).await?;
    seen["resumed"] = resumed.prompt(&recall).await?;
    resumed.close().await;
    seen["forked"] = Value::Null;
    if let Ok(fork) = open(Opening::Fork(id.as_str().into())).await {
        let which = if fork.id() == id { "the same id" } else { "another id" };
        seen["forked"] = json!([fork.prompt(&recall).await?, which]);
        fork.close().await;
    }
    seen["deleted"] =
        json!(agents.delete_session(&setup.backend, &id).await.is_ok() && !is_listed().await?);
    Ok(seen)
}

async fn through_provider(
    agents: &Agents,
    setup: Setup,
    id: &str,
    api: &str,
    url: &str,
) -> Result<Value, CallError> {
    let provider = Provider {
        provider_id: id.to_owned(),
        api_type: api.to_owned(),
        base_url: url.to_owned(),
        headers: [("Authorization".to_owned(), "Bearer opensesame".to_owned())].into(),
    };
    agents.set_provider(&setup.backend, provider).await?;
    let scope = Arc::new(agents.scope_of(&setup.cwd)?);
    let session = scope.hold(setup, Opening::Fresh, Arc::new(Observer::default())).await?;
    Ok(json!({"answer": session.prompt(&"@fake say key opensesame".into()).await?}))
}
