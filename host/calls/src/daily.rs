//! Adds an owner's spending to the day's total, and enforces the policy's daily cap. The total is
//! kept in the store, because other owners may be in other processes.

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
    /// The part of the owner's total cost that has already been added to the store.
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

    /// Sets the daily cap. If there is one, this also reads what other owners have spent so far.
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
    /// Stores the owner's new spending and reads the day's total. Store errors are ignored here,
    /// because the owner's own next write will report them.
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
