//! A command's temporary folder.

use std::fs::{DirEntry, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Once;

use tempfile::TempDir;

use super::tag;

const NAME: &str = "hostpool-outputs-";
const RANDOM_CHARACTERS: usize = 6;

/// A folder that is removed when this is dropped, or by the watchdog.
///
/// A container that is killed takes the watchdog with it, and may keep its `/tmp`. So a folder is
/// locked while it is in use, and the next worker removes those that are not.
pub(in crate::action) struct Folder {
    folder: TempDir,
    _lock: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        static SWEEP: Once = Once::new();
        SWEEP.call_once(|| {
            let entries = std::fs::read_dir(std::env::temp_dir());
            for entry in entries.into_iter().flatten().flatten() {
                let _ = remove_if_abandoned(&entry);
            }
        });
        let folder = tempfile::Builder::new()
            .prefix(&name_prefix())
            .rand_bytes(RANDOM_CHARACTERS)
            .tempdir()?;
        let lock = File::open(&folder)?;
        // On a file system that has no locks, no sweep gets one either.
        let _ = lock.lock();
        Ok(Self {
            folder,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// How the names of this worker's folders start.
pub(super) fn name_prefix() -> String {
    format!("{NAME}{}-", *tag::PREFIX)
}

/// Whether some worker could have given a folder this name.
fn is_name_of_ours(name: &str) -> bool {
    let parts = name
        .strip_prefix(NAME)
        .and_then(|rest| rest.split_once('-'));
    parts.is_some_and(|(worker, random)| {
        worker.len() == tag::PREFIX.to_string().len()
            && worker.bytes().all(|byte| byte.is_ascii_digit())
            && random.len() == RANDOM_CHARACTERS
            && random.bytes().all(|byte| byte.is_ascii_alphanumeric())
    })
}

fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    if !is_name_of_ours(&entry.file_name().to_string_lossy()) {
        return Ok(());
    }
    let metadata = entry.metadata()?;
    if !metadata.is_dir() || metadata.uid() != nix::unistd::geteuid().as_raw() {
        return Ok(());
    }
    let lock = File::open(entry.path())?;
    lock.try_lock()?;
    // An empty one may be new, and about to be locked.
    if std::fs::read_dir(entry.path())?.next().is_some() {
        std::fs::remove_dir_all(entry.path())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_would_know_a_new_folder() {
        let folder = Folder::new().unwrap();
        let name = folder.path().file_name().unwrap();
        assert!(is_name_of_ours(name.to_str().unwrap()));
    }
}
