//! A run's descendants, cut down to about a screenful.

use super::Client;
use crate::Result;
use crate::model::{Children, Run, RunId, RunSummary};

/// How many steps are shown of the run itself, and of each descendant.
const OWN_STEPS: u32 = 10;
const DESCENDANTS_STEPS: u32 = 3;
const RUNS_OF_A_STEP: u32 = 3;
/// Past either of these, no more children are read.
const ROWS: usize = 40;
const GENERATIONS: usize = 4;

/// A line of the tree. It belongs to the last line before it that is less deep.
pub(crate) struct TreeRow {
    pub depth: usize,
    /// The run whose steps or children it shows.
    pub parent: RunId,
    pub item: TreeItem,
}

pub(crate) enum TreeItem {
    Step(Children),
    Child(Box<RunSummary>),
    /// This many steps are left out.
    MoreSteps(usize),
    /// All of the steps are left out.
    Unread,
}

impl Client {
    /// The nearer generations are read first, and failed or open runs before the others.
    pub(crate) async fn tree(&self, run: &Run) -> Result<Vec<TreeRow>> {
        if run.children.is_empty() {
            return Ok(vec![]);
        }
        let mut rows = self.branch(run.run_id, 0, OWN_STEPS).await?;
        while rows.len() < ROWS {
            let unread = rows.iter().enumerate().filter(|(_, row)| {
                // A generation has two levels: the steps, and their children.
                matches!(row.item, TreeItem::Unread) && row.depth < 2 * GENERATIONS
            });
            let Some((index, row)) = unread.min_by_key(|(_, row)| row.depth) else {
                break;
            };
            let (parent, depth) = (row.parent, row.depth);
            let branch = self.branch(parent, depth, DESCENDANTS_STEPS).await?;
            rows.splice(index..=index, branch);
        }
        Ok(rows)
    }

    /// One generation.
    async fn branch(&self, parent: RunId, depth: usize, most_steps: u32) -> Result<Vec<TreeRow>> {
        let steps = self
            .store
            .notable_children(parent, most_steps, RUNS_OF_A_STEP)
            .await?;
        let left_out = steps.first().map_or(0, |step| step.steps - steps.len());
        let row = |below: usize, parent, item| TreeRow {
            depth: depth + below,
            parent,
            item,
        };
        let mut rows = vec![];
        if left_out > 0 {
            rows.push(row(0, parent, TreeItem::MoreSteps(left_out)));
        }
        for step in steps {
            rows.push(row(0, parent, TreeItem::Step(step.children)));
            for child in self.summaries(&step.run_ids).await? {
                let id = child.run_id;
                rows.push(row(1, parent, TreeItem::Child(Box::new(child))));
                if step.parents.contains(&id) {
                    rows.push(row(2, id, TreeItem::Unread));
                }
            }
        }
        Ok(rows)
    }
}
