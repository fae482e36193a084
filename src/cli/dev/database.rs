//! The private PostgreSQL of `hostpool dev`, and how the other commands find it.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::TempDir;

use super::download;
use crate::cli::output::note;
use crate::program::private_postgres::Postgres;
use crate::{Error, Result};

const STATE: &str = ".hostpool";
/// Holds the URL. It is locked while `dev` runs, so one that a killed process left is not believed.
const URL_FILE: &str = ".hostpool/database-url";
/// Hides the `PG*` variables that would keep a client from this server. They are for another.
const PARAMETERS: &str = "hostaddr=127.0.0.1&target_session_attrs=any&sslmode=disable&sslrootcert=\
                          &sslnegotiation=postgres&channel_binding=disable&gssencmode=disable\
                          &require_auth=";

pub(super) struct PrivateDatabase {
    url: String,
    _postgres: Postgres,
    _copied_binaries: Option<TempDir>,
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

        let installed = Postgres::find_binaries().filter(|folder| folder.join("initdb").is_file());
        let (binaries, copy) = match installed {
            Some(installed) => (installed, None),
            None => {
                let release = download::release(mirror, Path::new(STATE)).await?;
                let copy = download::copy_if_out_of_reach(&release)
                    .map_err(Error::io("cannot copy PostgreSQL to a temporary folder"))?;
                let release = copy.as_ref().map_or(&*release, TempDir::path);
                (release.join("bin"), copy)
            }
        };
        note(format_args!(
            "Starting a private PostgreSQL, with its data in ./{STATE}"
        ));
        let postgres = Postgres::start(&binaries, &Path::new(STATE).join("postgres")).await?;
        let url = format!("{}?{PARAMETERS}", postgres.url());
        write!(url_file, "{url}").map_err(unwritable())?;
        Ok(Self {
            url,
            _postgres: postgres,
            _copied_binaries: copy,
            _url_file: url_file,
        })
    }

    pub fn url(&self) -> String {
        self.url.clone()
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
