//! The network beyond the database: ports to listen on, and calls to other servers.

mod listen;
#[cfg(any(feature = "yaml", feature = "webhook"))]
pub(crate) mod outbound;

pub(crate) use listen::{listen, serve};
