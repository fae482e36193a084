//! Notices: hints that there is something to look at. Nothing depends on one arriving.
//!
//! NOTIFY takes a global lock, so notices are sent after the commit that they tell of, merged and paced.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{Executor, query};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Store, connection::CONNECT_TIMEOUT};

/// A process sends one NOTIFY in this time on average, and a burst of eight at once.
const PACE: Duration = Duration::from_millis(5);
const BURST: Duration = Duration::from_millis(40);
/// How long a listening connection may be silent before it is probed.
const PROBE_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notice {
    /// This workflow has new jobs or events.
    Work(String),
    /// Claims on jobs of this workflow have been ended.
    Revoked(String),
    /// Hosts, routes or what revisions may claim have changed.
    Fleet,
    /// A run of this workflow has ended.
    Finished(String),
    /// Notices may have been missed: look at everything.
    Resync,
}

/// Who a notice is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Channel {
    Hosts,
    Waiters,
}

impl Notice {
    fn encode(&self) -> (Channel, &str, &str) {
        match self {
            Self::Work(workflow) => (Channel::Hosts, "work", workflow),
            Self::Revoked(workflow) => (Channel::Hosts, "revoked", workflow),
            Self::Fleet => (Channel::Hosts, "fleet", ""),
            Self::Finished(workflow) => (Channel::Waiters, "finished", workflow),
            Self::Resync => (Channel::Hosts, "resync", ""),
        }
    }

    fn decode(kind: &str, workflow: &str) -> Self {
        match kind {
            "work" => Self::Work(workflow.into()),
            "revoked" => Self::Revoked(workflow.into()),
            "fleet" => Self::Fleet,
            "finished" => Self::Finished(workflow.into()),
            _ => Self::Resync,
        }
    }
}

pub(super) struct Notices {
    /// Marks this process's own notices, which its subscribers have already had.
    origin: String,
    local: broadcast::Sender<Notice>,
    unsent: Mutex<HashSet<Notice>>,
    /// When the pace would next allow a NOTIFY, bursts aside. Held while one is sent.
    next_send: tokio::sync::Mutex<Instant>,
}

impl Notices {
    pub fn new() -> Self {
        Self {
            origin: format!("{:x}", rand::random::<u64>()),
            local: broadcast::channel(64).0,
            unsent: Mutex::default(),
            next_send: Instant::now().into(),
        }
    }
}

/// Passes other processes' notices to this one's subscribers, until it is dropped.
pub(crate) struct Listener {
    connected: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn is_connected(&self) -> bool {
        self.connected.load(Ordering::Relaxed)
    }
}

pub(crate) struct Subscription(broadcast::Receiver<Notice>);

impl Subscription {
    pub async fn next(&mut self) -> Notice {
        self.0.recv().await.unwrap_or(Notice::Resync)
    }

    /// Drops the notices that have come so far, for a reader that is about to look anyway.
    pub fn skip_waiting(&mut self) {
        self.0 = self.0.resubscribe();
    }
}

impl Store {
    /// Tells this process's subscribers now, and other processes shortly.
    pub fn notify(&self, notice: Notice) {
        let _ = self.0.notices.local.send(notice.clone());
        self.notify_others(notice);
    }

    pub fn notify_others(&self, notice: Notice) {
        let mut unsent = self.0.notices.unsent.lock();
        if unsent.is_empty() {
            let store = self.clone();
            tokio::spawn(async move { store.send_notices().await });
        }
        unsent.insert(notice);
    }

    /// Sends the notices that wait. A process awaits this before it exits.
    pub async fn send_notices(&self) {
        let notices = &self.0.notices;
        let mut next_send = notices.next_send.lock().await;
        if *next_send > Instant::now() + BURST {
            sleep_until(*next_send - BURST).await;
        }
        let unsent = std::mem::take(&mut *notices.unsent.lock());
        if unsent.is_empty() {
            return;
        }
        *next_send = Instant::now().max(*next_send) + PACE;
        let send = bind_columns!(
            query("SELECT pg_notify(channel, payload) FROM unnest($1, $2) AS n(channel, payload)"),
            unsent.iter().map(Notice::encode).collect::<Vec<_>>(),
            |(channel, kind, workflow)| self.channel_name(*channel),
            format!("{} {kind} {workflow}", notices.origin),
        );
        if let Err(error) = self.execute(send).await {
            tracing::debug!(%error, "could not send a notification");
        }
    }

    /// The notices of this process, and those of others that a [`Listener`] hears.
    pub fn subscribe(&self) -> Subscription {
        Subscription(self.0.notices.local.subscribe())
    }

    /// Listens on a connection of its own, and makes a new one whenever it is lost.
    /// Behind a transaction pooler that needs a direct URL.
    pub fn listen(&self, channel: Channel) -> Listener {
        let (store, connected) = (self.clone(), Arc::new(AtomicBool::new(false)));
        let flag = connected.clone();
        let task = tokio::spawn(async move {
            while let Some(options) = store.0.pool.manager().session_options() {
                if let Err(error) = store.relay(options, channel, &flag).await {
                    tracing::debug!(%error, "not listening for notifications");
                }
                flag.store(false, Ordering::Relaxed);
                sleep(Duration::from_secs(1)).await;
            }
        });
        Listener {
            connected,
            _task: AbortOnDropHandle::new(task),
        }
    }

    async fn relay(
        &self,
        options: PgConnectOptions,
        channel: Channel,
        connected: &AtomicBool,
    ) -> Result<(), sqlx::error::BoxDynError> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .acquire_timeout(CONNECT_TIMEOUT)
            .connect_lazy_with(options);
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        timeout(
            CONNECT_TIMEOUT,
            listener.listen(&self.channel_name(channel)),
        )
        .await??;
        connected.store(true, Ordering::Relaxed);
        let notices = &self.0.notices;
        let _ = notices.local.send(Notice::Resync);
        loop {
            let Ok(received) = timeout(PROBE_AFTER, listener.try_recv()).await else {
                timeout(CONNECT_TIMEOUT, listener.execute("")).await??;
                continue;
            };
            let notification = received?.ok_or("the connection was lost")?;
            let mut words = notification.payload().splitn(3, ' ');
            if words.next() != Some(&notices.origin) {
                let _ = notices.local.send(Notice::decode(
                    words.next().unwrap_or_default(),
                    words.next().unwrap_or_default(),
                ));
            }
        }
    }

    fn channel_name(&self, channel: Channel) -> String {
        match channel {
            Channel::Hosts => format!("{}_hosts", self.schema()),
            Channel::Waiters => format!("{}_waiters", self.schema()),
        }
    }
}
