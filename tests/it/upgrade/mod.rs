//! This release beside 0.1, on what 0.1 stored. `make test-upgrade` runs these.
//!
//! To cover a new feature, add to the file that fits:
//! - `stored`: a case for each state that an older release can leave a run in.
//! - `backlog`: takes in every new migration by itself.
//! - `fence`: whatever 0.1 must not do to the runs of a workflow that uses the feature.
//! - `shapes`: what 0.1 does with children and their parents.
//! - `manual`: the programs that users copied.

mod backlog;
mod fence;
mod manual;
mod receiver;
mod shapes;
mod site;
mod stored;

use crate::common::old_release;

#[test]
fn released_migrations_are_unchanged() {
    let released: Vec<_> = std::fs::read_dir(old_release::path("source/migrations"))
        .unwrap()
        .collect();
    assert!(!released.is_empty());
    for file in released {
        let file = file.unwrap();
        let today = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("migrations")
            .join(file.file_name());
        let is_same = std::fs::read(&today).unwrap() == std::fs::read(file.path()).unwrap();
        assert!(
            is_same,
            "{} has changed: add a migration instead",
            today.display()
        );
    }
}
