//! The benchmarks: `make bench`, or `make bench ONLY="peers wide"`. docs/performance.md gives the
//! method.

mod children;
mod core;
mod interfaces;
mod memory;
mod peers;
mod rig;
mod scale;
mod wide;

use rig::Rig;

type Result<T = ()> = std::result::Result<T, hostpool::BoxError>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let asked: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let wants = |part: &str| asked.is_empty() || asked.iter().any(|asked| asked == part);
    let rig = Rig::start().await?;
    // `core` is hostpool's share of `peers` alone, for profiling.
    if wants("peers") || wants("core") {
        peers::compare(&rig, wants("peers")).await?;
    }
    if wants("children") {
        children::run(&rig).await?;
    }
    if wants("wide") {
        wide::run(&rig).await?;
    }
    if wants("memory") {
        memory::run(&rig).await?;
    }
    if wants("history") {
        scale::history(&rig).await?;
    }
    if wants("steady") {
        scale::steady(&rig).await?;
    }
    Ok(())
}
