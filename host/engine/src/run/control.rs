//! Watches the store for requests to a run's owner, from this process or any other.

use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::run::Control;
use agentprism_store::Store;
use tokio::sync::mpsc;

const INTERVAL: Duration = Duration::from_millis(100);

/// Returns when the run is to stop, which must work even while its script computes. Other
/// requests go to `requests`.
pub async fn watch(store: Store, run: RunId, requests: mpsc::Sender<Control>) {
    let mut passed_on = 0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let run = run.clone();
        // A store that cannot be read will fail the run's own next write.
        let found =
            store.read(move |reader| reader.controls(&run, passed_on)).await.unwrap_or_default();
        if found.iter().any(|(_, control)| *control == Control::Stop) {
            return;
        }
        for (key, control) in found {
            let is_pause = control == Control::Pause;
            if requests.try_send(control).is_err() {
                break;
            }
            if is_pause {
                // Without the mark, whoever asked only waits longer.
                store.mark_taken(key).await.ok();
            }
            passed_on = key;
        }
    }
}
