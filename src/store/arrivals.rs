//! Whether what a stage awaits has come, and when.

use super::{Session, Store};
use crate::Result;
use crate::model::{Awaited, RunId, Timestamp};

/// Something that the stage at `position` awaits.
pub(crate) struct Expected<'a> {
    pub run_id: RunId,
    pub position: i32,
    pub awaited: &'a Awaited,
}

impl Session {
    /// When each has come, in order.
    pub(super) async fn arrivals(
        &mut self,
        expected: &[Expected<'_>],
    ) -> Result<Vec<Option<Timestamp>>> {
        if expected.is_empty() {
            return Ok(vec![]);
        }
        let read = sql_file!("awaited_read_arrivals").table("expected", expected, |table| {
            table
                .column("run", |expected| expected.run_id)
                .column("stage", |expected| expected.position)
                .column("kind", |expected| expected.awaited.parts().0)
                .column("what", |expected| expected.awaited.parts().1)
        });
        let times = self.all(read).await?;
        Ok(times.into_iter().map(|(time,)| time).collect())
    }
}

impl Store {
    /// When each has come, in order.
    pub async fn arrivals(&self, expected: &[Expected<'_>]) -> Result<Vec<Option<Timestamp>>> {
        if expected.is_empty() {
            return Ok(vec![]);
        }
        let mut session = self.session().await?;
        let times = session.arrivals(expected).await?;
        session.commit().await.map(|()| times)
    }

    /// The same, but children have ended as soon as their runs have, counted or not.
    pub async fn arrivals_in_fact(
        &self,
        expected: &[Expected<'_>],
    ) -> Result<Vec<Option<Timestamp>>> {
        let mut times = self.arrivals(expected).await?;
        for (expected, time) in expected.iter().zip(&mut times) {
            if let (Awaited::Children(step), None) = (expected.awaited, *time) {
                let read = sql_file!("child_read_last_end")
                    .bind("run", expected.run_id)
                    .bind("position", expected.position)
                    .bind("step", step);
                *time = self.optional(read).await?.and_then(|(time,)| time);
            }
        }
        Ok(times)
    }
}
