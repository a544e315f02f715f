//! Holds a run, and those that agents started within it, to the outermost one's caps. Each may have
//! a process of its own, so they meet in the store.

use std::convert::Infallible;
use std::time::Duration;

use agentprism_calls::{Nest, Spending};
use agentprism_core::RunId;
use agentprism_store::{Reader, RunRecord, Store, StoreError};

const INTERVAL: Duration = Duration::from_millis(500);

/// Tells `spending` what the others have spent so far. The future that it returns keeps that fresh.
pub async fn watch(
    store: &Store,
    run: &RunRecord,
    spending: &Spending,
    may_nest: bool,
) -> impl Future<Output = Infallible> + use<> {
    let (store, spending, own) = (store.clone(), spending.clone(), run.id.clone());
    let within = run.settings.within.clone();
    let has_caps = run.limits.max_cost.is_some() || run.limits.max_tokens.is_some();
    let (matters, may_change) = (has_caps || within.is_some(), may_nest || within.is_some());
    let outermost = within.unwrap_or_else(|| own.clone());
    let refresh = move || {
        let (store, spending) = (store.clone(), spending.clone());
        let (outermost, own) = (outermost.clone(), own.clone());
        async move {
            // A store that cannot be read will fail the run's own next write.
            if let Ok(nest) = store.read(move |reader| read(reader, &outermost, &own)).await {
                spending.set_nest(nest);
            }
        }
    };
    if matters {
        refresh().await;
    }
    async move {
        if !(matters && may_change) {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(INTERVAL).await;
            refresh().await;
        }
    }
}

fn read(reader: &Reader, outermost: &RunId, own: &RunId) -> Result<Option<Nest>, StoreError> {
    let Some(run) = reader.run(outermost, None)? else { return Ok(None) };
    let mut all = reader.nested_runs(outermost)?;
    if outermost != own {
        all.push((run.id.clone(), reader.spend(&run)?.total()));
    }
    let others = all.into_iter().filter(|(id, _)| id != own).map(|(_, usage)| usage).sum();
    Ok(Some(Nest { limits: run.limits, others }))
}
