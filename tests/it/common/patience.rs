//! Waiting for other processes.

use std::time::{Duration, Instant};

/// How long a test waits for anything: far longer than it takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives a value, and returns it.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(
            start.elapsed() < PATIENCE,
            "waited {PATIENCE:?} in vain until {what}"
        );
        tokio::time::sleep(
            (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(200)),
        )
        .await;
    }
}

/// Waits until `holds` is true.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}
