//! The private PostgreSQL of `hostpool dev`, and how the other commands find it.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::download;
use crate::cli::output::note;
use crate::program::private_postgres::Postgres;
use crate::{Error, Result};

const STATE: &str = ".hostpool";
/// Holds the URL. It is locked while `dev` runs, so one left by a killed process is never believed.
const URL_FILE: &str = ".hostpool/database-url";

pub(super) struct PrivateDatabase {
    postgres: Postgres,
    _url_file: File,
}

impl PrivateDatabase {
    pub async fn start(mirror: &str) -> Result<Self> {
        let unwritable = || Error::io(format!("cannot write in {STATE}"));
        fs::create_dir_all(STATE)
            .and_then(|()| fs::write(Path::new(STATE).join(".gitignore"), "*\n"))
            .map_err(unwritable())?;
        let mut url_file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(URL_FILE)
            .map_err(unwritable())?;
        url_file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::unsuccessful("`hostpool dev` is already running in this folder")
            }
            TryLockError::Error(error) => unwritable()(error),
        })?;
        url_file.set_len(0).map_err(unwritable())?;

        let binaries =
            match Postgres::find_binaries().filter(|folder| folder.join("initdb").is_file()) {
                Some(installed) => installed,
                None => download::binaries(mirror, Path::new(STATE)).await?,
            };
        note(format_args!(
            "Starting a private PostgreSQL, with its data in ./{STATE}"
        ));
        let postgres = Postgres::start(&binaries, &Path::new(STATE).join("postgres")).await?;
        write!(url_file, "{}", postgres.url()).map_err(unwritable())?;
        Ok(Self {
            postgres,
            _url_file: url_file,
        })
    }

    pub fn url(&self) -> String {
        self.postgres.url().to_string()
    }
}

/// The database of the `hostpool dev` that is running in this folder.
pub(in crate::cli) fn running_url() -> Option<String> {
    let file = File::open(URL_FILE).ok()?;
    let is_running = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    std::io::read_to_string(file)
        .ok()
        .filter(|url| is_running && !url.is_empty())
}
