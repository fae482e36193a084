//! A database on the cluster's PostgreSQL. Pods use it as its owner, who has a password and is no
//! superuser.

use serde_json::Value;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};
use url::Url;
use uuid::Uuid;

use super::cluster::setting;
use super::until;

#[derive(Clone)]
pub struct Database {
    /// Also the name of its owner.
    pub name: String,
    /// A superuser's connections, with hostpool's schema on the search path.
    pub sql: PgPool,
}

impl Database {
    pub async fn create() -> Self {
        let name = format!("test_{:08x}", rand::random::<u32>());
        let mut server = PgConnection::connect(&setting("DATABASE_URL"))
            .await
            .unwrap();
        for statement in [
            format!("CREATE ROLE {name} LOGIN PASSWORD 'password-of-{name}'"),
            format!("CREATE DATABASE {name} OWNER {name}"),
            format!("ALTER ROLE CURRENT_USER IN DATABASE {name} SET search_path = hostpool"),
        ] {
            sqlx::raw_sql(AssertSqlSafe(statement))
                .execute(&mut server)
                .await
                .unwrap();
        }
        let sql = PgPoolOptions::new()
            .max_connections(4)
            .connect_lazy(&superuser_url(&name))
            .unwrap();
        Self { name, sql }
    }

    /// The URL for this process, as a superuser.
    pub fn url(&self) -> String {
        superuser_url(&self.name)
    }

    /// The URL for pods, with the first password.
    pub fn pod_url(&self) -> String {
        self.pod_url_with(&format!("password-of-{}", self.name))
    }

    fn pod_url_with(&self, password: &str) -> String {
        format!(
            "postgres://{0}:{password}@postgres.default.svc:5432/{0}",
            self.name
        )
    }

    /// Changes the owner's password, and returns the new URL for pods. Open connections stay.
    pub async fn rotate_password(&self) -> String {
        let password = format!("rotated-{:08x}", rand::random::<u32>());
        self.execute(&format!("ALTER ROLE {} PASSWORD '{password}'", self.name))
            .await;
        self.pod_url_with(&password)
    }

    /// Makes a role that may read and write the owner's tables, present and future, but not change
    /// them. Returns its URL for pods.
    pub async fn role_without_ownership(&self) -> String {
        let owner = &self.name;
        let role = format!("{owner}_guest");
        self.execute(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD 'password-of-{role}';
             ALTER DEFAULT PRIVILEGES FOR ROLE {owner} GRANT USAGE ON SCHEMAS TO {role};
             ALTER DEFAULT PRIVILEGES FOR ROLE {owner}
               GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}"
        ))
        .await;
        format!("postgres://{role}:password-of-{role}@postgres.default.svc:5432/{owner}")
    }

    /// Locks pods and the operator out, or lets them in again. This process keeps its access.
    pub async fn set_reachable(&self, reachable: bool) {
        let name = &self.name;
        self.execute(&format!(
            "ALTER ROLE {name} {}",
            if reachable { "LOGIN" } else { "NOLOGIN" }
        ))
        .await;
        if !reachable {
            self.execute(&format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{name}'"
            ))
            .await;
        }
    }

    /// Sets the database's clock so many seconds ahead of the real one.
    pub async fn set_clock_ahead(&self, seconds: u32) {
        self.execute(&format!(
            "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
             RETURN statement_timestamp() + interval '{seconds} s'"
        ))
        .await;
    }

    pub async fn execute(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&self.sql)
            .await
            .unwrap();
    }

    /// The result of `SELECT count(*) FROM {rows}`.
    pub async fn count(&self, rows: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {rows}")))
            .fetch_one(&self.sql)
            .await
            .unwrap()
    }

    pub async fn create_run(&self, workflow: &str, input: &Value) -> Uuid {
        let create = sqlx::query_scalar("SELECT create_run($1, $2::text)")
            .bind(workflow)
            .bind(input.to_string());
        create.fetch_one(&self.sql).await.unwrap()
    }

    /// Waits until all these runs have ended. Each must have completed.
    pub async fn completed(&self, runs: &[Uuid]) {
        assert!(!runs.is_empty(), "there is no run to wait for");
        until("the runs have ended", async || {
            let ended =
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM result WHERE run_id = ANY ($1)");
            ended.bind(runs).fetch_one(&self.sql).await.unwrap() == runs.len() as i64
        })
        .await;
        let failures: Vec<(Uuid, String, Option<String>)> =
            sqlx::query_as("SELECT run_id, status, error FROM result WHERE run_id = ANY ($1) AND status <> 'COMPLETED'")
                .bind(runs)
                .fetch_all(&self.sql)
                .await
                .unwrap();
        assert_eq!(failures, [], "runs that did not complete");
    }
}

fn superuser_url(database: &str) -> String {
    let mut url: Url = setting("DATABASE_URL").parse().unwrap();
    url.set_path(database);
    url.into()
}
