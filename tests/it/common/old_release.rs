//! Release 0.1, as `scripts/old-release` prepares it from git.

use std::path::PathBuf;

/// A file in the folder that the script made.
pub fn path(relative: &str) -> PathBuf {
    let folder = std::env::var_os("TEST_OLD_RELEASE").expect(
        "this test needs release 0.1: run `make test-upgrade`, or set TEST_OLD_RELEASE to what \
         `scripts/old-release --manual` prints",
    );
    let path = PathBuf::from(folder).join(relative);
    assert!(path.exists(), "there is no {}", path.display());
    path
}

/// `hostpool`, `hostpool-operator` or the example `expenses`, as 0.1 built it.
pub fn binary(name: &str) -> String {
    path(&format!("bin/{name}")).display().to_string()
}
