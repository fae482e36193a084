//! What every handler is given.

use tokio_util::sync::CancellationToken;

use super::token::Token;
use super::turn::Turns;
use crate::Client;

#[derive(Clone)]
pub(super) struct ServerState {
    pub client: Client,
    pub token: Option<Token>,
    pub turns: Turns,
    /// Ends the waits under way.
    pub stopping: CancellationToken,
}
