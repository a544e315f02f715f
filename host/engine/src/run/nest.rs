//! Holds a run, and those that agents started within it, to the outermost one's caps. Each may have
//! a process of its own, so they meet in the store.

use std::convert::Infallible;
use std::time::Duration;

use agentprism_calls::{Nest, Spending};
use agentprism_core::RunId;
use agentprism_store::{Reader, RunRecord, Store, StoreError};

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct NestWatch {
    store: Store,
    spending: Spending,
    own: RunId,
    outermost: RunId,
}

impl NestWatch {
    /// Tells `spending` what the others have spent so far. There is no watch if that cannot change.
    pub async fn start(
        store: &Store,
        run: &RunRecord,
        spending: &Spending,
        may_nest: bool,
    ) -> Option<Self> {
        let within = run.settings.within.as_ref();
        if within.is_none() && run.limits.max_cost.is_none() && run.limits.max_tokens.is_none() {
            return None;
        }
        let (own, outermost) = (run.id.clone(), within.unwrap_or(&run.id).clone());
        let watch = Self { store: store.clone(), spending: spending.clone(), own, outermost };
        watch.refresh().await;
        (may_nest || within.is_some()).then_some(watch)
    }

    pub async fn refresh(&self) {
        let (outermost, own) = (self.outermost.clone(), self.own.clone());
        // A store that cannot be read will fail the run's own next write.
        if let Ok(nest) = self.store.read(move |reader| read(reader, &outermost, &own)).await {
            self.spending.set_nest(nest);
        }
    }
}

pub async fn keep_fresh(watch: Option<NestWatch>) -> Infallible {
    let Some(watch) = watch else { return std::future::pending().await };
    loop {
        tokio::time::sleep(INTERVAL).await;
        watch.refresh().await;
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
