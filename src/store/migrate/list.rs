//! The migrations, in order. A migration's number is its place here, from 1.
//!
//! Add to the end, and never change one that has been released.

use super::{Index, Migration};

pub(super) const MIGRATIONS: &[Migration] = &[
    Migration::Script(include_str!("../../../migrations/0001_tables.sql")),
    Migration::Script(include_str!("../../../migrations/0002_create_run.sql")),
    Migration::Script(include_str!(
        "../../../migrations/0003_definition_engine.sql"
    )),
    Migration::Script(include_str!("../../../migrations/0004_job_progress.sql")),
    Migration::Script(include_str!("../../../migrations/0005_run_engine.sql")),
    Migration::Script(include_str!("../../../migrations/0006_result_engine.sql")),
    Migration::Script(include_str!("../../../migrations/0007_step_failures.sql")),
    Migration::Script(include_str!("../../../migrations/0008_blob_size.sql")),
    Migration::Script(include_str!("../../../migrations/0009_admission.sql")),
    Migration::Script(include_str!("../../../migrations/0010_tally_entry.sql")),
    Migration::Script(include_str!("../../../migrations/0011_host_draining.sql")),
    Migration::Script(include_str!(
        "../../../migrations/0012_host_slow_stages.sql"
    )),
    Migration::Script(include_str!("../../../migrations/0013_stage_tally.sql")),
    Migration::Script(include_str!("../../../migrations/0014_family_tables.sql")),
    Migration::Script(include_str!(
        "../../../migrations/0015_family_functions.sql"
    )),
    Migration::Script(include_str!("../../../migrations/0016_run_parent.sql")),
    Migration::Script(include_str!("../../../migrations/0017_job_family.sql")),
    Migration::Script(include_str!("../../../migrations/0018_step_action.sql")),
    Migration::Script(include_str!(
        "../../../migrations/0019_definition_labels.sql"
    )),
    Migration::Script(include_str!("../../../migrations/0020_run_labels.sql")),
    Migration::Script(include_str!("../../../migrations/0021_create_runs.sql")),
    Migration::Index(Index {
        name: "run_by_parent",
        table: "run",
        definition: "(parent_id, id) WHERE parent_id IS NOT NULL",
    }),
    // Tells whether a workflow has runs with labels or a parent. The events of other workflows then
    // cost no look-up.
    Migration::Index(Index {
        name: "run_with_context",
        table: "run",
        definition: "(workflow) WHERE labels IS NOT NULL OR parent_id IS NOT NULL",
    }),
    // The predicate is always true. It keeps the planner from using this for anything but a search.
    Migration::Index(Index {
        name: "result_by_end",
        table: "result",
        definition: "(finished_at, run_id) WHERE sequence >= 0",
    }),
    // The text up to the end of the code. Reading it as JSON would fail on a NUL in the message.
    Migration::Index(Index {
        name: "result_by_error",
        table: "result",
        definition: r#"((left(split_part(error, '",', 1), 200) COLLATE "C"), run_id) WHERE error IS NOT NULL"#,
    }),
];
