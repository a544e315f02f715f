//! Counts an owner's spending towards its day's, and holds it to the policy's cap on that. Owners may be
//! in other processes, so they meet in the store.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::time::Timestamp;
use agentprism_store::Store;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::spending::{Day, Spending};

const DELAY: Duration = Duration::from_millis(500);
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub struct DailySpend {
    counter: Arc<Mutex<Counter>>,
    _follower: AbortOnDropHandle<()>,
}

struct Counter {
    store: Store,
    spending: Spending,
    /// As much of the owner's total cost as the store has had.
    counted: f64,
    cap: Option<f64>,
}

impl DailySpend {
    pub fn start(store: Store, spending: Spending) -> Self {
        let (counted, watched) = (spending.total().cost, spending.clone());
        let counter = Arc::new(Mutex::new(Counter { store, spending, counted, cap: None }));
        let shared = counter.clone();
        let follower = tokio::spawn(async move {
            loop {
                watched.until_spent().await;
                tokio::time::sleep(DELAY).await;
                shared.lock().await.update().await;
            }
        });
        Self { counter, _follower: AbortOnDropHandle::new(follower) }
    }

    /// With a cap, this reads what the others have spent by now.
    pub async fn hold_to(&self, cap: Option<f64>) {
        let mut counter = self.counter.lock().await;
        if std::mem::replace(&mut counter.cap, cap).or(cap).is_some() {
            counter.update().await;
        }
    }

    pub async fn flush(&self) {
        self.counter.lock().await.update().await;
    }
}

impl Counter {
    /// A store that fails here will fail the owner's own next write.
    async fn update(&mut self) {
        let (today, own) = (Timestamp::now().0 / DAY_MS, self.spending.total().cost);
        if own != self.counted && self.store.add_daily_cost(today, own - self.counted).await.is_ok()
        {
            self.counted = own;
        }
        let Some(cap) = self.cap else { return self.spending.set_day(None) };
        if let Ok(spent) = self.store.daily_cost(today).await {
            self.spending.set_day(Some(Day { cap, beside_own_total: spent - self.counted }));
        }
    }
}
