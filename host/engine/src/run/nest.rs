//! Applies the outermost run's caps to all the runs that agents started within it. Each run may be
//! in a separate process, so they read each other's spending from the store.

use std::convert::Infallible;
use std::time::Duration;

use agentprism_calls::{Nest, Spending};
use agentprism_core::run::RunStatus;
use agentprism_core::usage::TokenUsage;
use agentprism_store::{Reader, RunRecord, Store, StoreError};

const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct NestWatch {
    store: Store,
    spending: Spending,
    own: RunRecord,
}

impl NestWatch {
    /// Tells `spending` what the other runs have spent so far. Returns `None` if there is nothing
    /// to keep watching.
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
        let watch = Self { store: store.clone(), spending: spending.clone(), own: run.clone() };
        watch.refresh().await;
        (may_nest || within.is_some()).then_some(watch)
    }

    pub async fn refresh(&self) {
        let own = self.own.clone();
        // A read error is ignored, because the run's next write will fail and report it.
        if let Ok(nest) = self.store.read(move |reader| read(reader, &own)).await {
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

fn read(reader: &Reader, own: &RunRecord) -> Result<Option<Nest>, StoreError> {
    let outermost = own.settings.within.as_ref().unwrap_or(&own.id);
    let Some(run) = reader.run(outermost, None)? else { return Ok(None) };
    // Only the user can have resumed this run. The outermost run has completed, so nobody could raise
    // its caps, and they no longer apply.
    if run.status == RunStatus::Completed && own.resumed_at.is_some() && !own.settings.auto_resume {
        return Ok(None);
    }
    let (limits, mut others) = (run.limits, TokenUsage::default());
    for other in reader.nested_runs(outermost)?.iter().chain([&run]).filter(|it| it.id != own.id) {
        others += reader.spend(other)?.total();
    }
    Ok(Some(Nest { outermost: own.settings.within.clone(), limits, others }))
}
