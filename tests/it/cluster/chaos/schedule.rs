//! Which fault strikes when, as a function of the seed.

use std::time::Duration;

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Fault {
    DeployCode,
    DeployVersion,
    DeployBroken,
    Revert,
    KillWorker,
    FreezeWorker,
    EvictWorker,
    DropPackets,
    ResetConnections,
    CrashPostgres,
    RestartPostgres,
    FailSink,
    HangSink,
    FlapSink,
    KillOperator,
    PauseApiServer,
}

#[derive(Clone, Copy, Debug)]
pub struct Blow {
    pub fault: Fault,
    pub at: Duration,
    /// Longer than a lease, and than the gap to the next blow, so faults overlap.
    pub lasts: Duration,
    /// Picks among the pods.
    pub victim: usize,
}

/// Deals the faults from shuffled decks, so that even a short round has every kind.
pub fn draw(seed: u64, count: usize, length: Duration) -> Vec<Blow> {
    let mut random = StdRng::seed_from_u64(seed);
    let kinds = Fault::value_variants();
    let mut faults = kinds.repeat(count.div_ceil(kinds.len()));
    faults
        .chunks_mut(kinds.len())
        .for_each(|deck| deck.shuffle(&mut random));
    let blow = |(index, fault)| Blow {
        fault,
        at: length.mul_f64((index as f64 + random.random::<f64>()) / count as f64),
        lasts: Duration::from_millis(random.random_range(6_000..9_000)),
        victim: random.random_range(0..1_000),
    };
    faults
        .into_iter()
        .take(count)
        .enumerate()
        .map(blow)
        .collect()
}
