//! What all the tests share: waiting, running programs, servers on loopback, the manual and 0.1.

pub mod loopback;
pub mod manual;
#[cfg(feature = "cli")]
pub mod old_release;
pub mod patience;
pub mod pgbouncer;
pub mod programs;
