//! A command is asked to stop before it is killed, and none of its processes outlives it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::{Embedded, bash, end_of, log_of, registered, workflow_file};
use crate::local::{BINARY, Daemon, Local, eventually, until};

/// Starts a process of each kind that can get away from its parent, and notes their ids in `pids`.
/// The last two clear their variables, and only one of them still has its parent.
const START_STRAYS: &str = r#"
stray='echo $$ >>pids; exec sleep 600 >/dev/null 2>&1'
: >pids
sh -c "$stray" &
timeout 600 sh -c "$stray" >/dev/null 2>&1 &
setsid sh -c "$stray" &
(setsid sh -c "$stray" &)
(env -i setsid sh -c "$stray" &)
env -i setsid sh -c "$stray" &
until [ "$(wc -l <pids)" = 6 ]; do sleep 0.05; done
"#;

/// Takes a while to clean up after SIGTERM, with a command of its own.
const TRAP: &str = r#"
trap 'sleep 0.3 && echo >>trapped; echo "cleaned up" >&2; exit 1' TERM
echo >ready
sleep 600 & wait
"#;

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Those of the processes in the file `pids` that are still running.
fn survivors(folder: &Path) -> Vec<String> {
    let pids = std::fs::read_to_string(folder.join("pids")).unwrap();
    let running = pids.lines().filter(|pid| is_running(pid));
    running.map(String::from).collect()
}

async fn appears(file: PathBuf) -> String {
    eventually(&format!("{file:?} is written"), async || {
        let text = std::fs::read_to_string(&file).ok();
        text.filter(|text| text.ends_with('\n'))
    })
    .await
}

fn assert_stopped_gently(folder: &Path) {
    let trapped = std::fs::read_to_string(folder.join("trapped"));
    assert_eq!(trapped.unwrap(), "\n", "the trap runs once, to its end");
    assert_eq!(survivors(folder), [""; 0]);
}

async fn worker_of(stage: Value, flags: &[&str]) -> (Local, Daemon) {
    let local = Local::new().await;
    local.write("workflows.yaml", workflow_file(stage));
    let worker = local.worker(flags).await;
    (local, worker)
}

#[tokio::test]
async fn nothing_outlives_a_command_that_succeeds() {
    // One that has run for a while is searched for in another way.
    for pause in ["0", "1.2"] {
        let host = Embedded::with(bash(&format!("{START_STRAYS} sleep {pause}; echo 1"))).await;
        assert_eq!(end_of(&host.run(0).await), "1");
        assert_eq!(survivors(host.folder.path()), [""; 0]);
    }
}

#[tokio::test]
async fn a_command_that_ends_leaves_the_processes_of_others_alone() {
    let script = r#"
        if [ "$(cat)" = 0 ]; then
          (setsid sleep 600 & echo $! >pids)
          sleep 600
        fi
        echo >first; until [ -s pids ]; do sleep 0.05; done"#;
    let host = Embedded::with(bash(script)).await;
    let later = async {
        appears(host.folder.path().join("first")).await;
        let own = crate::local::command("sleep", &["600"]).spawn().unwrap();
        (own, host.create().await)
    };
    let (first, (mut own, _)) = tokio::join!(host.run(1), later);
    assert_eq!(end_of(&first), "null");
    assert_eq!(survivors(host.folder.path()).len(), 1);
    assert!(own.try_wait().unwrap().is_none());
}

#[tokio::test]
async fn daemons_that_start_at_once_end_and_the_programs_own_children_do_not() {
    let script = "env -i setsid sleep 600 >/dev/null 2>&1 & echo $! >>pids";
    let host = Embedded::with(json!({"exec": ["sh", "-c", script]})).await;
    let own_children = tokio::task::spawn_blocking(|| {
        let start = |_| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            crate::local::command("sleep", &["600"]).spawn().unwrap()
        };
        (0..200).map(start).collect::<Vec<_>>()
    });
    for run in futures::future::join_all((0..100).map(|n| host.run(n))).await {
        assert_eq!(end_of(&run), "null");
    }
    assert_eq!(survivors(host.folder.path()), [""; 0]);
    for mut child in own_children.await.unwrap() {
        assert_eq!(child.try_wait().unwrap(), None);
    }
}

/// A stage that is tried until one attempt has got as far as its trap before it was stopped.
fn until_trapped() -> Value {
    let mut stage = bash(&format!("[ -e ready ] && exit; {START_STRAYS}{TRAP}"));
    stage["retry"] = json!({"maxAttempts": 100, "delay": "0"});
    stage
}

#[tokio::test]
async fn a_timeout_asks_first_and_keeps_the_last_words() {
    let mut stage = until_trapped();
    stage["timeout"] = json!("2s");
    let host = Embedded::with(stage).await;
    let run = host.run(0).await;
    assert_stopped_gently(host.folder.path());
    assert!(host.log(run.run_id).await.contains(&"cleaned up".into()));
}

#[tokio::test]
async fn what_ignores_sigterm_is_killed_before_the_next_attempt() {
    let script = r#"
        [ -s pids ] && exec flock --nonblock --conflict-exit-code 65 lock echo 1
        timeout 600 sh -c 'trap "" TERM; flock 9; echo $$ >pids; sleep 600' 9>lock"#;
    let retry = json!({"maxAttempts": 100});
    let stage = json!({"exec": ["bash", "-c", script], "timeout": "1s", "retry": retry});
    let host = Embedded::with(stage).await;
    assert_eq!(end_of(&host.run(0).await), "1");
    assert_eq!(survivors(host.folder.path()), [""; 0]);
}

#[tokio::test]
async fn a_cancel_asks_first() {
    let host = Embedded::with(bash(&format!("{START_STRAYS}{TRAP}"))).await;
    let (id, folder) = (host.create().await, host.folder.path());
    appears(folder.join("ready")).await;
    host.kit.client().cancel(id, None).await.unwrap();
    appears(folder.join("trapped")).await;
    until("all have ended", async || survivors(folder).is_empty()).await;
    assert_stopped_gently(folder);
}

#[tokio::test]
async fn a_lost_lease_asks_first() {
    let (local, _worker) = worker_of(until_trapped(), &["--job-absolute-timeout", "2s"]).await;
    local.create("w", json!(0)).await;
    appears(local.path("trapped")).await;
    let folder = local.path("");
    until("all have ended", async || survivors(&folder).is_empty()).await;
    assert_stopped_gently(&folder);
}

#[tokio::test]
async fn a_worker_that_stops_waits_for_its_commands_to_clean_up() {
    let stage = bash(&format!("{START_STRAYS}{TRAP}"));
    let (local, worker) = worker_of(stage, &["--shutdown-timeout", "100ms"]).await;
    let id = local.create("w", json!(0)).await;
    appears(local.path("ready")).await;
    worker.stop().await;
    assert_stopped_gently(&local.path(""));
    assert!(
        log_of(&local.client, id)
            .await
            .contains(&"cleaned up".into())
    );
}

/// A workflow whose second stage has a folder of outputs, and notes its path in `outputs`.
fn with_outputs(script: &str) -> String {
    let script = format!("echo \"$HOSTPOOL_OUTPUTS\" >outputs; {script}");
    let second = json!({"id": "b", "needs": ["a"], "exec": ["bash", "-c", script]});
    json!({"id": "w", "stages": [{"id": "a", "exec": ["cat"]}, second]}).to_string()
}

#[tokio::test]
async fn a_killed_worker_of_any_user_leaves_no_process_and_no_folder() {
    let local = Local::new().await;
    let stubborn = "(trap '' TERM; exec setsid sleep 600) & echo $! >>pids";
    let script = format!("{START_STRAYS}{stubborn}{TRAP}");
    local.write("workflows.yaml", with_outputs(&script));
    let folder = local.path("");
    let mut command = local.hostpool("worker -w workflows.yaml");
    if nix::unistd::geteuid().is_root() {
        // The other user may not be able to reach the build's folder.
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        let copy = local.path("hostpool");
        let linked = std::fs::hard_link(BINARY, &copy);
        linked
            .or_else(|_| std::fs::copy(BINARY, &copy).map(drop))
            .unwrap();
        command = local.command("./hostpool", &["worker", "-w", "workflows.yaml"]);
        command.env_remove("HOME").uid(65532).gid(65532);
    }
    let worker = Daemon::spawn(command.env("TMPDIR", &folder));
    registered(&local).await;
    local.create("w", json!(0)).await;
    appears(local.path("ready")).await;
    let outputs = PathBuf::from(appears(local.path("outputs")).await.trim());
    assert!(outputs.join("a.json").exists());

    kill(Pid::from_raw(worker.id()), Signal::SIGKILL).unwrap();

    until("the folder is gone", async || !outputs.exists()).await;
    until("all have ended", async || survivors(&folder).is_empty()).await;
    assert_stopped_gently(&folder);
}

/// Its own mark cannot set its commands apart, so it is like a worker on a system that has none.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_worker_that_is_itself_a_command_leaves_nothing_either() {
    use nix::sys::prctl::{PrctlMCEKillPolicy, set_mce_kill};

    let strays = "env -i sleep 600 & echo $! >pids; setsid sleep 600 & echo $! >>pids";
    let local = Local::new().await;
    let script = format!("[ $(cat) = 0 ] && exit; {strays}{TRAP}");
    local.write("workflows.yaml", workflow_file(bash(&script)));
    set_mce_kill(PrctlMCEKillPolicy::PR_MCE_KILL_LATE).unwrap();
    let worker = local.worker(&[]).await;
    local.create("w", json!(1)).await;
    appears(local.path("ready")).await;
    // The watchdog must forget only the right group.
    let short = local.create("w", json!(0)).await;
    local.client.wait(short).await.unwrap();

    kill(Pid::from_raw(worker.id()), Signal::SIGKILL).unwrap();

    appears(local.path("trapped")).await;
    let folder = local.path("");
    until("all have ended", async || survivors(&folder).is_empty()).await;
}

#[tokio::test]
async fn a_worker_removes_the_folders_that_a_killed_container_has_left() {
    let local = Local::new().await;
    local.write("workflows.yaml", with_outputs("true"));
    let left = "hostpool-outputs-123456789-Left00";
    let used = "hostpool-outputs-123456789-Used00";
    let kept = [
        used,
        "hostpool-outputs-backup",
        "hostpool-outputs-2026-backup",
        "hostpool-outputs-123456789-Left00.copy",
        "other",
    ];
    for name in kept.into_iter().chain([left]) {
        std::fs::create_dir(local.path(name)).unwrap();
        local.write(&format!("{name}/a.json"), "1");
    }
    let in_use = std::fs::File::open(local.path(used)).unwrap();
    in_use.lock().unwrap();
    let mut command = local.hostpool("worker -w workflows.yaml");
    let _worker = Daemon::spawn(command.env("TMPDIR", local.path("")));
    registered(&local).await;

    let id = local.create("w", json!(0)).await;
    assert_eq!(end_of(&local.client.wait(id).await.unwrap()), "null");

    assert!(!Path::new(appears(local.path("outputs")).await.trim()).exists());
    assert!(!local.path(left).exists());
    for name in kept {
        assert!(local.path(name).join("a.json").exists(), "{name}");
    }
}
