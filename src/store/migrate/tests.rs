use futures::future::join_all;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::task::JoinHandle;

use super::*;
use crate::testing::TestDatabase;

const TABLE: Migration =
    Migration::Script("CREATE TABLE sample (n int); INSERT INTO sample VALUES (1), (2)");
const INDEX: Migration = Migration::Index(Index {
    name: "sample_by_n",
    table: "sample",
    definition: "(n) WHERE n > 0",
});
const FIRST: Migration = Migration::Script("CREATE TABLE a (n int)");
const SECOND: Migration = Migration::Script("CREATE TABLE b (n int)");
const BEFORE_INDEX: &[Migration] = &[FIRST, SECOND, TABLE];
const WITH_INDEX: &[Migration] = &[FIRST, SECOND, TABLE, INDEX];

const BUILDER: &str = "SELECT pid FROM pg_stat_progress_create_index
    WHERE datname = current_database() AND phase LIKE 'waiting%'";
const VALID_INDEX: &str =
    "SELECT FROM pg_index WHERE indexrelid = to_regclass('sample_by_n') AND indisvalid";

/// A database whose schema `trial` is for the test's own migrations.
struct Trial(TestDatabase);

impl Trial {
    async fn after(migrations: &[Migration]) -> Self {
        let trial = Self(TestDatabase::new().await);
        trial.store().migrate_to(migrations).await.unwrap();
        trial
    }

    fn store(&self) -> Store {
        store_at(self.0.url())
    }

    /// A store for a new role, which has been given `grants`.
    async fn store_for(&self, role: &str, grants: &str) -> Store {
        self.run(&format!("CREATE ROLE {role} LOGIN PASSWORD 'p'; {grants}"))
            .await;
        let mut url: url::Url = self.0.url().parse().unwrap();
        url.set_username(role).unwrap();
        url.set_password(Some("p")).unwrap();
        store_at(url.as_str())
    }

    fn spawn(&self, migrations: &'static [Migration]) -> JoinHandle<Result<usize>> {
        let store = self.store();
        tokio::spawn(async move { store.migrate_to(migrations).await })
    }

    /// Runs `sql` on a new connection, which it returns.
    async fn run(&self, sql: &str) -> PgConnection {
        let mut connection = PgConnection::connect(self.0.url()).await.unwrap();
        let sql = format!("SET search_path = trial; {sql}");
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        connection
    }

    async fn count(&self, rows: &str) -> i64 {
        let count = AssertSqlSafe(format!("SELECT count(*) FROM ({rows}) found"));
        self.store().one::<(i64,)>(query(count)).await.unwrap().0
    }

    async fn wait_for(&self, rows: &str) {
        let found = async {
            while self.count(rows).await == 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(90), found)
            .await
            .expect(rows);
    }

    /// Starts the index's migration, and keeps it in mid-build with a writer's open transaction.
    async fn stall_build(&self) -> (PgConnection, JoinHandle<Result<usize>>) {
        let writer = self.run("BEGIN; INSERT INTO sample VALUES (3)").await;
        let migrating = self.spawn(WITH_INDEX);
        self.wait_for(BUILDER).await;
        (writer, migrating)
    }
}

fn store_at(url: &str) -> Store {
    let mut config = crate::DatabaseConfig::new(url);
    config.schema = "trial".into();
    Store::lazy(&config, 1).unwrap()
}

fn new_role() -> String {
    format!("role_{:x}", rand::random::<u64>())
}

#[tokio::test]
async fn a_schema_is_absent_then_behind_then_current_also_when_it_is_newer() {
    let trial = Trial::after(&[]).await;
    let store = trial.store();
    assert_eq!(store.schema_state().await.unwrap(), SchemaState::Absent);
    store.migrate_to(&MIGRATIONS[..1]).await.unwrap();
    assert_eq!(store.schema_state().await.unwrap(), SchemaState::Behind);
    assert_eq!(store.migrate().await.unwrap(), MIGRATIONS.len() - 1);
    assert_eq!(store.schema_state().await.unwrap(), SchemaState::Current);

    trial
        .run("INSERT INTO migration SELECT max(number) + 1, now(), 'later' FROM migration")
        .await;
    assert_eq!(store.schema_state().await.unwrap(), SchemaState::Current);
}

#[tokio::test]
async fn processes_that_start_together_apply_each_migration_once() {
    let trial = Trial::after(&[]).await;
    let outcomes = join_all((0..8).map(|_| trial.spawn(WITH_INDEX))).await;
    let applied: usize = outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap().unwrap())
        .sum();
    assert_eq!(applied, WITH_INDEX.len());
    assert_eq!(trial.count(VALID_INDEX).await, 1);
}

#[tokio::test]
async fn a_failed_migration_leaves_nothing_and_keeps_those_before_it() {
    let trial = Trial::after(&[]).await;
    let broken = Migration::Script("CREATE TABLE half (); SELECT 1 / 0");
    let error = trial
        .store()
        .migrate_to(&[FIRST, SECOND, TABLE, broken])
        .await
        .unwrap_err();
    assert!(matches!(error, Error::Migration(_)), "{error:?}");
    let message = error.to_string();
    assert!(
        message.contains("migration 4") && message.contains("division by zero"),
        "{message}"
    );
    assert_eq!(trial.count("SELECT FROM migration").await, 3);
    assert_eq!(
        trial
            .count("SELECT FROM pg_tables WHERE tablename = 'half'")
            .await,
        0
    );
}

#[tokio::test]
async fn a_changed_migration_is_refused_also_one_that_was_applied_without_a_checksum() {
    let trial = Trial::after(&[FIRST, SECOND]).await;
    trial.run("ALTER TABLE migration DROP checksum").await;
    assert_eq!(trial.store().migrate_to(BEFORE_INDEX).await.unwrap(), 1);

    let changed = [
        FIRST,
        Migration::Script("CREATE TABLE b (n bigint)"),
        TABLE,
        INDEX,
    ];
    let error = trial.store().migrate_to(&changed).await.unwrap_err();
    assert!(matches!(error, Error::Migration(_)), "{error:?}");
    assert!(
        error.to_string().starts_with("migration 2 of schema trial"),
        "{error}"
    );
    assert_eq!(trial.count("SELECT FROM migration").await, 3);
}

#[test]
fn line_ends_do_not_change_a_checksum() {
    let checksum = |sql| Migration::Script(sql).checksum();
    assert_eq!(checksum("a;\r\nb;\r\n"), checksum("a;\nb;\n"));
}

#[tokio::test]
async fn a_migration_gives_way_to_a_host_that_locks_in_the_other_order() {
    const BOTH: Migration = Migration::Script("ALTER TABLE a ADD m int; ALTER TABLE b ADD m int");
    let trial = Trial::after(&[FIRST, SECOND]).await;
    let mut host = trial.run("BEGIN; INSERT INTO b VALUES (1)").await;
    let migrating = trial.spawn(&[FIRST, SECOND, BOTH]);
    trial.wait_for(&waiting_for("b")).await;

    host.execute("INSERT INTO a VALUES (1); COMMIT")
        .await
        .unwrap();
    assert_eq!(migrating.await.unwrap().unwrap(), 1);
}

fn waiting_for(table: &str) -> String {
    format!(
        "SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
         WHERE datname = current_database() AND relation = '{table}'::regclass AND NOT granted"
    )
}

#[tokio::test]
async fn a_try_is_cut_off_when_its_statements_together_hold_a_lock_too_long() {
    // A sequence is not rolled back, so only the first try is slow.
    const SLOW_AT_FIRST: Migration = Migration::Script(
        "ALTER TABLE a ADD m int; SELECT nextval('tries');
         SELECT pg_sleep(1) WHERE currval('tries') = 1;
         SELECT pg_sleep(1) WHERE currval('tries') = 1",
    );
    let trial = Trial::after(&[FIRST, SECOND]).await;
    trial.run("CREATE SEQUENCE tries").await;
    let applied = trial
        .store()
        .migrate_to(&[FIRST, SECOND, SLOW_AT_FIRST])
        .await;
    assert_eq!(applied.unwrap(), 1);
    assert_eq!(
        trial.count("SELECT FROM tries WHERE last_value > 1").await,
        1
    );
}

#[tokio::test]
async fn a_build_whose_backend_was_ended_is_done_again() {
    let trial = Trial::after(BEFORE_INDEX).await;
    let (mut writer, migrating) = trial.stall_build().await;
    trial
        .run(&format!(
            "SELECT pg_terminate_backend(pid) FROM ({BUILDER}) builder"
        ))
        .await;
    assert!(migrating.await.unwrap().unwrap_err().is_transient());
    writer.execute("COMMIT").await.unwrap();
    let invalid = VALID_INDEX.replace("indisvalid", "NOT indisvalid");
    assert_eq!(trial.count(&invalid).await, 1);
    assert_eq!(trial.count("SELECT FROM migration").await, 3);

    assert_eq!(trial.store().migrate_to(WITH_INDEX).await.unwrap(), 1);
    assert_eq!(trial.count(VALID_INDEX).await, 1);
}

#[tokio::test]
async fn a_build_that_outlives_its_process_is_awaited_and_kept() {
    let trial = Trial::after(BEFORE_INDEX).await;
    let (mut writer, migrating) = trial.stall_build().await;
    trial
        .run("CREATE TABLE begun AS SELECT 'sample_by_n'::regclass::oid")
        .await;
    migrating.abort();
    let turn = "SELECT FROM pg_stat_activity WHERE datname = current_database()
        AND state = 'idle in transaction' AND query LIKE '%AS is_being_built'";
    let next = trial.spawn(WITH_INDEX);
    trial.wait_for(turn).await;

    writer.execute("COMMIT").await.unwrap();
    assert_eq!(next.await.unwrap().unwrap(), 1);
    let same = format!("{VALID_INDEX} AND indexrelid = (TABLE begun)");
    assert_eq!(trial.count(&same).await, 1);
}

#[tokio::test]
async fn a_build_holds_up_neither_writers_nor_the_lock_that_the_first_release_starts_with() {
    let trial = Trial::after(BEFORE_INDEX).await;
    let (mut writer, migrating) = trial.stall_build().await;
    trial
        .run(
            "SET lock_timeout = '2s'; INSERT INTO sample VALUES (4);
             SELECT pg_advisory_xact_lock(hashtext('hostpool.migrate'), hashtext('trial'));
             SELECT count(*) FROM migration",
        )
        .await;
    assert_eq!(trial.count(BUILDER).await, 1);

    writer.execute("COMMIT").await.unwrap();
    assert_eq!(migrating.await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn an_index_on_an_empty_table_does_not_wait_for_the_users_transactions() {
    let empty = || Migration::Script("CREATE TABLE sample (n int)");
    let trial = Trial::after(&[FIRST, SECOND, empty()]).await;
    let _report = trial
        .run("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await;
    let store = trial.store();
    let migrations = [FIRST, SECOND, empty(), INDEX];
    let applied = tokio::time::timeout(Duration::from_secs(90), store.migrate_to(&migrations));
    assert_eq!(applied.await.unwrap().unwrap(), 1);
    assert_eq!(trial.count(VALID_INDEX).await, 1);
}

#[tokio::test]
async fn a_role_that_may_not_migrate_is_told_so_only_when_there_is_something_to_do() {
    let (trial, role) = (Trial::after(&[]).await, new_role());
    let guest = trial.store_for(&role, "").await;
    let error = guest.migrate().await.unwrap_err();
    assert!(matches!(error, Error::MigrationDenied(_)), "{error:?}");

    trial.store().migrate_to(&MIGRATIONS[..1]).await.unwrap();
    let grants =
        format!("GRANT USAGE ON SCHEMA trial TO {role}; GRANT SELECT ON migration TO {role}");
    trial.run(&grants).await;
    let error = guest.migrate().await.unwrap_err();
    assert!(matches!(error, Error::MigrationDenied(_)), "{error:?}");
    assert!(
        error
            .to_string()
            .contains("`hostpool migrate` as the role postgres"),
        "{error}"
    );

    trial.store().migrate().await.unwrap();
    assert_eq!(guest.migrate().await.unwrap(), 0);
}

#[tokio::test]
async fn what_an_administrator_adds_belongs_to_the_owner_of_the_tables() {
    let (trial, role) = (Trial::after(&[]).await, new_role());
    let grants = format!("CREATE SCHEMA trial AUTHORIZATION {role}");
    let owner = trial.store_for(&role, &grants).await;
    owner.migrate_to(&[FIRST, SECOND]).await.unwrap();

    trial.store().migrate_to(WITH_INDEX).await.unwrap();
    owner.execute(query("DELETE FROM sample")).await.unwrap();
}
