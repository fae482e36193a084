//! Servers that a test has to itself, for settings that would disturb other tests.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hostpool::Client;
use hostpool::testing::Postgres;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tempfile::TempDir;
use tokio::process::Command;

use crate::common::programs::Finish;
use crate::engine::support::*;

pub struct Server {
    postgres: Postgres,
    folder: TempDir,
}

impl Server {
    /// A migrated one, which also listens on a socket in its [`path`](Self::path) `sockets`.
    pub async fn start() -> Self {
        let server = Self::start_in(open_folder()).await;
        Client::connect(server.url())
            .await
            .unwrap()
            .migrate()
            .await
            .unwrap();
        server
    }

    async fn start_in(folder: TempDir) -> Self {
        let sockets = folder.path().join("sockets");
        std::fs::create_dir(&sockets).unwrap();
        std::fs::set_permissions(&sockets, PermissionsExt::from_mode(0o777)).unwrap();
        let sockets = format!("unix_socket_directories={}", sockets.display());
        let binaries = Postgres::find_binaries().unwrap();
        let postgres = Postgres::start_with(binaries, &folder, &["fsync=off", &sockets]).await;
        Self {
            postgres: postgres.unwrap(),
            folder,
        }
    }

    /// A streaming standby of this one.
    pub async fn standby(&self) -> Self {
        let folder = open_folder();
        let copy = r#""$3/pg_basebackup" -d "$1" -D data -R -c fast --no-sync &&
                      cp "$2/password" . && chown -R --reference "$2/data" data"#;
        let mut copy = command("sh", &["-c", copy, "copy", self.url()]);
        // The server's own, since an older one refuses it. The PATH may only have links to some.
        let server = Postgres::find_binaries().unwrap().join("postgres");
        let server = server.canonicalize().unwrap();
        copy.arg(self.folder.path()).arg(server.parent().unwrap());
        copy.current_dir(&folder).ok().await;
        Self::start_in(folder).await
    }

    pub fn url(&self) -> &str {
        self.postgres.url()
    }

    pub fn port(&self) -> u16 {
        self.url().parse::<url::Url>().unwrap().port().unwrap()
    }

    pub fn password(&self) -> String {
        std::fs::read_to_string(self.path("password")).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs `program` in its folder, with that as the home folder too.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = command(program, args);
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path());
        command
    }

    /// A connection by the socket, which works whatever the state of TLS.
    pub async fn connect(&self) -> PgConnection {
        let url = format!("{}?host={}", self.url(), self.path("sockets").display());
        PgConnection::connect(&url).await.unwrap()
    }

    pub async fn sql(&self, statement: &str) {
        let statement = AssertSqlSafe(statement.to_owned());
        self.connect().await.execute(statement).await.unwrap();
    }

    pub async fn count(&self, from: &str) -> i64 {
        let count = AssertSqlSafe(format!("SELECT count(*) FROM {from}"));
        self.connect().await.fetch_one(count).await.unwrap().get(0)
    }

    /// Changes a setting, and waits until new connections have it.
    pub async fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"))
            .await;
        self.sql("SELECT pg_reload_conf()").await;
        let is_set = format!("pg_settings WHERE name = '{name}' AND setting = '{value}'");
        until("the setting is read", async || {
            self.count(&is_set).await == 1
        })
        .await;
    }

    /// Checks whether psql and hostpool get in with `url`, and returns what hostpool complains of.
    pub async fn expect(&self, url: &str, variables: &[(&str, &str)], who: GetsIn) -> String {
        let mut psql = self.command("psql", &["-Xwc", "SELECT 1", url]);
        let mut hostpool = self.command(env!("CARGO_BIN_EXE_hostpool"), &["run", "list"]);
        psql.envs(variables.iter().copied());
        hostpool
            .envs(variables.iter().copied())
            .env("DATABASE_URL", url);
        let (psql, hostpool) = tokio::join!(psql.given(b""), hostpool.given(b""));
        let found = match (psql.code, hostpool.code) {
            (0, 0) => GetsIn::Both,
            (0, _) => GetsIn::OnlyPsql,
            (_, 0) => GetsIn::OnlyHostpool,
            _ => GetsIn::Neither,
        };
        assert_eq!(found, who, "{url} {variables:?}\n{psql:?}\n{hostpool:?}");
        hostpool.stderr
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GetsIn {
    Both,
    OnlyPsql,
    OnlyHostpool,
    Neither,
}

/// A folder that PostgreSQL can enter, should it run as another user.
fn open_folder() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap()
}
