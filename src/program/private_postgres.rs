//! A private PostgreSQL server, on loopback and with a password of its own, that ends when its
//! process does.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::unistd::{Pid, Uid, User};

use crate::{Error, Result};

/// Runs the server until stdin closes, which happens however this process ends.
///
/// Its folder comes open as stdout, since a server that may not run as root may not be able to
/// walk the path to it either.
const SUPERVISOR: &str = r#"
exec 9<&1 1>&2
bin=$1 dir=$2 port=$3 remove=$4
shift 4
[ -e "$dir/data/PG_VERSION" ] ||
  "$bin/initdb" -D "$dir/data" -U postgres -A password --pwfile "$dir/password" \
    -E UTF8 --locale C ${remove:+--no-sync} || exit
exec 8<&0
"$bin/postgres" -D "$dir/data" -h 127.0.0.1 -p "$port" -k '' "$@" </dev/null 8<&- &
server=$!
{ read -r _ <&8; kill -s INT "$server" 2>/dev/null; } &
wait "$server"
[ -z "$remove" ] || rm -rf "$remove"
"#;

/// A running server.
pub struct Postgres {
    supervisor: Child,
    url: String,
}

impl Postgres {
    /// The folder with `initdb` and `postgres`: `HOSTPOOL_POSTGRES_BIN`, else on the `PATH`, else
    /// where packages put it.
    pub fn find_binaries() -> Option<PathBuf> {
        if let Some(folder) = std::env::var_os("HOSTPOOL_POSTGRES_BIN") {
            return Some(folder.into());
        }
        let on_path: Vec<_> =
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        let packaged = (15..30).rev().flat_map(|major| {
            [
                format!("/usr/lib/postgresql/{major}/bin"),
                format!("/usr/pgsql-{major}/bin"),
                format!("/opt/homebrew/opt/postgresql@{major}/bin"),
                format!("/usr/local/opt/postgresql@{major}/bin"),
            ]
        });
        on_path
            .into_iter()
            .chain(packaged.map(PathBuf::from))
            .find(|folder| folder.join("initdb").is_file() && folder.join("postgres").is_file())
    }

    /// Starts the server whose data is in `folder`, making that first if need be. As root it runs
    /// as `nobody`.
    pub async fn start(binaries: impl AsRef<Path>, folder: impl AsRef<Path>) -> Result<Self> {
        Self::start_with(binaries, folder, &[]).await
    }

    /// Like [`start`](Self::start), with more `name=value` settings.
    pub async fn start_with(
        binaries: impl AsRef<Path>,
        folder: impl AsRef<Path>,
        settings: &[&str],
    ) -> Result<Self> {
        Self::launch(binaries.as_ref(), folder.as_ref(), settings, false).await
    }

    /// A quick server whose data goes with it.
    pub(crate) async fn temporary() -> Result<Self> {
        let missing = || {
            Error::invalid_config(
                "PostgreSQL's server is not installed: install it, or set HOSTPOOL_POSTGRES_BIN",
            )
        };
        let folder = tempfile::Builder::new()
            .prefix("hostpool-")
            .tempdir()
            .map_err(Error::io("cannot make a temporary folder"))?;
        let settings = [
            "fsync=off",
            "max_connections=400",
            "shared_buffers=256MB",
            "full_page_writes=off",
        ];
        Self::launch(
            &Self::find_binaries().ok_or_else(missing)?,
            &folder.keep(),
            &settings,
            true,
        )
        .await
    }

    /// The URL of its `postgres` database.
    pub fn url(&self) -> &str {
        &self.url
    }

    async fn launch(
        binaries: &Path,
        folder: &Path,
        settings: &[&str],
        is_temporary: bool,
    ) -> Result<Self> {
        let what = || format!("cannot start PostgreSQL in {}", folder.display());
        let binaries = &std::path::absolute(binaries).map_err(Error::io(what()))?;
        check_it_runs(binaries).map_err(Error::io(what()))?;
        Self::wait_for_last_server(folder).await;
        let (mut server, port) =
            Self::spawn(binaries, folder, settings, is_temporary).map_err(Error::io(what()))?;
        loop {
            // Lines 4 and 8 of the server's lock file are its port and its state.
            let lock = fs::read_to_string(folder.join("data/postmaster.pid")).unwrap_or_default();
            if lock.lines().nth(3) == Some(&port)
                && lock
                    .lines()
                    .nth(7)
                    .is_some_and(|state| ["ready", "standby"].contains(&state.trim()))
            {
                return Ok(server);
            }
            if server
                .supervisor
                .try_wait()
                .map_err(Error::io(what()))?
                .is_some()
            {
                let log = fs::read_to_string(folder.join("log")).unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                return Err(Error::io(what())(io::Error::other(
                    lines[lines.len().saturating_sub(3)..].join(" "),
                )));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// The server of a process that was just killed is still stopping, and holds the folder.
    async fn wait_for_last_server(folder: &Path) {
        let last = || {
            fs::read_to_string(folder.join("data/postmaster.pid"))
                .ok()?
                .lines()
                .next()?
                .parse()
                .ok()
                .map(Pid::from_raw)
        };
        let stopped = async {
            while last().is_some_and(|pid| nix::sys::signal::kill(pid, None).is_ok()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        // If it goes on, the new server says so.
        let _ = tokio::time::timeout(Duration::from_secs(10), stopped).await;
    }

    fn spawn(
        binaries: &Path,
        folder: &Path,
        settings: &[&str],
        is_temporary: bool,
    ) -> io::Result<(Self, String)> {
        fs::create_dir_all(folder)?;
        let folder = std::path::absolute(folder)?;
        let password_file = folder.join("password");
        if !password_file.exists() {
            write!(
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&password_file)?,
                "{:032x}",
                rand::random::<u128>()
            )?;
        }
        let port = TcpListener::bind("127.0.0.1:0")?
            .local_addr()?
            .port()
            .to_string();
        let mut reachable_folder = folder.clone();
        if let Some(user) = other_user()? {
            for path in [&folder, &password_file] {
                chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
            reachable_folder = "/proc/self/fd/9".into();
        }
        let mut command = server_command(Path::new("/bin/sh"))?;
        command
            .args(["-c", SUPERVISOR, "hostpool-postgres"])
            .arg(binaries)
            .arg(reachable_folder)
            .arg(&port);
        command
            .arg(if is_temporary {
                folder.as_path()
            } else {
                Path::new("")
            })
            .args(settings.iter().flat_map(|setting| ["-c", setting]));
        let log = File::options()
            .create(true)
            .append(true)
            .open(folder.join("log"))?;
        // A group of its own, so that Ctrl-C reaches only the host, which needs it to shut down.
        command.process_group(0);
        let supervisor = command
            .stdin(Stdio::piped())
            .stdout(File::open(&folder)?)
            .stderr(log)
            .spawn()?;
        let url = format!(
            "postgres://postgres:{}@127.0.0.1:{port}/postgres",
            fs::read_to_string(password_file)?
        );
        Ok((Self { supervisor, url }, port))
    }
}

/// Whom the server runs as, if not as this process's user.
fn other_user() -> io::Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let missing = "PostgreSQL does not run as root, and there is no user `nobody`";
    let nobody = User::from_name("nobody")?.ok_or_else(|| io::Error::other(missing))?;
    Ok(Some(nobody))
}

/// Runs `program` as the server's user, with none of this process's settings.
fn server_command(program: &Path) -> io::Result<Command> {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/");
    // Without a locale, macOS starts a thread to find one, and the server then refuses to run.
    command.env("LC_ALL", "C");
    if let Some(user) = other_user()? {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    Ok(command)
}

/// Whatever keeps `postgres` from running, `initdb` says only that it was not found.
fn check_it_runs(binaries: &Path) -> io::Result<()> {
    let program = binaries.join("postgres");
    let cause = match server_command(&program)?.arg("--version").output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => {
            let complaint = String::from_utf8_lossy(&output.stderr);
            format!("{} ({})", complaint.trim(), output.status)
        }
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied && other_user()?.is_some() =>
        {
            format!("{error}, since under root it runs as the user `nobody`")
        }
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!(
        "{} does not run on this machine: {cause}. Install this system's own PostgreSQL, as with \
         `apt install postgresql`, or set HOSTPOOL_POSTGRES_BIN to the folder of one that runs",
        program.display()
    )))
}

impl Drop for Postgres {
    /// Waiting closes the supervisor's stdin, which stops the server.
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres")
            .field("supervisor", &self.supervisor.id())
            .finish_non_exhaustive()
    }
}
