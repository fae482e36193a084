//! A process that stops the worker's commands and removes their folders if the worker dies.
//!
//! It is a shell, because this program cannot be started again without running its `main`. An
//! image that has no shell needs none: a container's processes all end with its first.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;
use parking_lot::Mutex;

use super::{GRACE, folder, tag};

/// Its stdin closes when the worker ends in whatever way. Until then it tells of the process groups
/// of those commands whose tag could be lost.
const SCRIPT: &str = r#"
limit=$1 mark=$2 variable=$3 folders=$4 grace=$5
trap '' HUP INT TERM
groups=' '
while read -r change group; do
  case $change in
    +) groups="$groups-$group " ;;
    -) groups="${groups%% -"$group" *} ${groups#* -"$group" }" ;;
  esac
done

holders() { grep -ls -e "$2" /proc/[0-9]*/"$1" | cut -d/ -f3; }
tagged() {
  {
    holders environ "$variable"
    for pid in $(holders limits "$limit"); do
      read -r stat <"/proc/$pid/stat" || continue
      set -- ${stat##*) }
      [ "$1" != Z ] && [ $(($7 & mark)) != 0 ] && echo "$pid"
    done
  } | sort -u
}
any_alive() {
  for target in $groups $(tagged); do kill -s 0 -- "$target" && return; done
  return 1
}
send() {
  signal=$1
  shift
  for target; do kill -s "$signal" -- "$target"; done
}

found=$(tagged)
send TERM ${found:-$groups}
send CONT ${found:-$groups}
while [ "$grace" -gt 0 ] && any_alive; do
  sleep 1
  grace=$((grace - 1))
done
for _ in 1 2 3; do
  any_alive && send KILL $groups $(tagged)
done
rm -rf -- "$folders"*
"#;

struct Watchdog {
    shell: Option<Child>,
    /// There is no shell to run.
    is_impossible: bool,
    groups: BTreeSet<Pid>,
}

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog {
    shell: None,
    is_impossible: false,
    groups: BTreeSet::new(),
});

/// Starts it, or starts it again if somebody has killed it.
pub(super) fn keep_running() {
    let mut watchdog = WATCHDOG.lock();
    let shell = watchdog.shell.as_mut();
    if shell.is_some_and(|shell| matches!(shell.try_wait(), Ok(None))) || watchdog.is_impossible {
        return;
    }
    match spawn_shell() {
        Ok(shell) => watchdog.shell = Some(shell),
        Err(error) => {
            watchdog.is_impossible = error.kind() == io::ErrorKind::NotFound;
            tracing::info!(
                %error,
                "cannot run /bin/sh, so outside a container commands would outlive a killed worker"
            );
        }
    }
    for group in &watchdog.groups {
        watchdog.tell('+', *group);
    }
}

pub(super) fn watch(group: Pid) {
    let mut watchdog = WATCHDOG.lock();
    if watchdog.groups.insert(group) {
        watchdog.tell('+', group);
    }
}

pub(super) fn forget(group: Pid) {
    let mut watchdog = WATCHDOG.lock();
    if watchdog.groups.remove(&group) {
        watchdog.tell('-', group);
    }
}

impl Watchdog {
    fn tell(&self, change: char, group: Pid) {
        if let Some(mut stdin) = self.shell.as_ref().and_then(|shell| shell.stdin.as_ref()) {
            // If it has been killed, its successor will be told.
            let _ = stdin.write_all(format!("{change} {group}\n").as_bytes());
        }
    }
}

fn spawn_shell() -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", SCRIPT, "hostpool-watchdog"])
        .arg(format!("^{}  *{}", tag::LIMIT_NAME, *tag::PREFIX))
        .arg(tag::MARK.to_string())
        .arg(format!("{}={}", tag::VARIABLE, *tag::PREFIX))
        .arg(std::env::temp_dir().join(folder::name_prefix()))
        .arg(GRACE.as_secs().to_string())
        // Commands can read its variables.
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        // A signal to the worker's group must not reach it.
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}
