//! The ledger of executions. It lives in the test's memory, out of reach of every fault.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::record::Execution;
use crate::cluster::harness::host_ip;

#[derive(Clone)]
pub struct Ledger {
    pub address: SocketAddr,
    executions: Arc<Mutex<Vec<Execution>>>,
}

impl Ledger {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((host_ip(), 0)).await.unwrap();
        let ledger = Self {
            address: listener.local_addr().unwrap(),
            executions: Arc::default(),
        };
        let writer = ledger.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(writer.clone().copy_from(listener.accept().await.unwrap().0));
            }
        });
        ledger
    }

    async fn copy_from(self, worker: TcpStream) {
        let mut lines = BufReader::new(worker).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            self.executions
                .lock()
                .push(serde_json::from_str(&line).unwrap());
        }
    }

    /// How many executions repeated an attempt.
    pub fn repeats(&self) -> usize {
        super::checker::repeated_executions(&self.executions.lock())
    }

    pub fn take(&self) -> Vec<Execution> {
        std::mem::take(&mut self.executions.lock())
    }
}
