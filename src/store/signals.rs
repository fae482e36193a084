//! Sending a signal, and looking for one.
//!
//! A sender and a wait that has reached its deadline both decide under the run's lock, by the
//! database's clock. So a signal is either refused, or seen by the wait.

use super::{Store, payloads::Measured};
use crate::model::job::ClaimKey;
use crate::model::{Json, RunId, RunStatus, StepRecord, Timestamp, is_too_late_for_signal};
use crate::{Conflict, Error, Result};

impl Store {
    /// Keeps a signal for a run and wakes what awaits it. Says whether it was the first of its
    /// name.
    pub async fn signal(&self, run_id: RunId, name: &str, payload: &Json) -> Result<bool> {
        let (mut tx, mut runs) = self.lock_whole(vec![run_id]).await?;
        let read = sql!(
            "SELECT EXISTS (SELECT FROM signal WHERE run_id = $run AND name = $name),
                    (SELECT status FROM result WHERE run_id = $run)"
        );
        let (is_repeat, ended_as): (bool, Option<RunStatus>) =
            tx.one(read.bind("run", run_id).bind("name", name)).await?;
        let read = sql_file!("step_read_signal_waits")
            .bind("run", run_id)
            .bind("name", name);
        let waits: Vec<StepRecord> = tx.all(read).await?;

        let answer = match (runs.get_mut(&run_id), ended_as) {
            // A sender that retries gets the same answer, even if its signal has since ended the
            // run.
            _ if is_repeat => Ok(false),
            (None, None) => Err(run_id.not_found()),
            (None, Some(status)) => Err(Conflict::RunFinished { run_id, status }.into()),
            (Some(run), _) if is_too_late_for_signal(&waits, run.now) => {
                Err(Conflict::SignalTooLate {
                    run_id,
                    name: name.into(),
                }
                .into())
            }
            (Some(run), _) => match run.definition.check_signal(name) {
                Err(unawaited) => Err(Error::invalid_input(unawaited)),
                Ok(()) => {
                    run.signal(name, payload);
                    let keep = sql!("INSERT INTO signal (run_id, name, sent_at, payload) VALUES ($run, $name, $now, $payload)")
                        .bind("run", run_id)
                        .bind("name", name)
                        .bind("now", run.now)
                        .bind("payload", payload.as_str());
                    tx.execute(keep).await?;
                    self.finish(tx, runs, None).await?;
                    return Ok(true);
                }
            },
        };
        tx.commit().await?;
        answer
    }

    /// A run's signal `name` if it came by the `deadline`, with its payload if that has at most `bytes`.
    pub async fn read_signal(
        &self,
        run_id: RunId,
        name: &str,
        deadline: Option<Timestamp>,
        bytes: usize,
    ) -> Result<Option<Measured>> {
        let read = sql!(
            "SELECT octet_length(payload) AS bytes, CASE WHEN octet_length(payload) <= $bytes THEN payload END AS value
             FROM signal WHERE run_id = $run AND name = $name AND (sent_at <= $deadline) IS NOT FALSE");
        self.optional(
            read.bind("run", run_id)
                .bind("deadline", deadline)
                .bind("name", name)
                .bind("bytes", bytes as i64),
        )
        .await
    }

    /// Waits for any sender that has the run's lock, and returns the time. Later senders go by a
    /// later one.
    pub async fn outwait_senders(&self, run_id: RunId) -> Result<Timestamp> {
        let lock = sql!(
            "SELECT {now}
             FROM (SELECT count(*) FROM (SELECT FROM job WHERE run_id = $run AND branch = 0 FOR UPDATE) locked) waited"
        );
        let (now,) = self.one(lock.bind("run", run_id)).await?;
        Ok(now)
    }

    /// Deletes a signal that the stage under `claim` cannot use, unless a wait has already taken
    /// it. Says whether it did.
    pub async fn drop_signal(&self, claim: ClaimKey, name: &str, payload: &Json) -> Result<bool> {
        let delete = sql_file!("signal_drop_if_untaken")
            .bind("run", claim.run_id)
            .bind("branch", claim.branch)
            .bind("token", claim.token)
            .bind("payload", payload.as_str())
            .bind("name", name);
        let (is_gone,) = self.one(delete).await?;
        Ok(is_gone)
    }
}
