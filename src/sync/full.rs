//! Reads the whole collection into one MERGE, which also finds the rows whose documents are gone.

use super::commit::Merge;
use super::{Run, makes};
use crate::config::History;
use crate::diagnostic::Result;
use crate::position::Position;
use crate::source::Query;

impl Run<'_> {
    pub(super) fn read_in_full(&mut self) -> Result<bool> {
        let (table, now) = (self.table, self.live.millis()?);
        let mut batch = self.batch();
        let documents = self.link.scan_counted(&Query::ALL, &mut |document| {
            self.audit.count(|counts| counts.read += 1);
            batch.add(document).map(drop)
        })?;
        let digest = Some(batch.tally.digest);
        let advance = |position: &mut Position| {
            (position.digest, position.synced_through) = (digest, Some(now));
            if table.history != History::Append {
                makes::rewritten(table, position);
            }
        };
        if self.state.position.digest == digest {
            let mut position = self.state.position.clone();
            advance(&mut position);
            return self.state.rest_at(self.session, position);
        }
        let merge = Merge {
            max_deletes: Some(self.max_deletes(documents)),
            distinct: !self.live.is_keyed(),
            ..Merge::default()
        };
        self.commit_changes(batch, merge, advance)
    }
}
