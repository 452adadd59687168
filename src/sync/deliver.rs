//! Hands a batch to Snowflake: its parts stay in the bucket, and the next manifest names them.

use super::Run;
use super::commit::{Merge, Staged};
use super::outbox::{Delivery, Outbox};
use crate::diagnostic::Result;
use crate::manifest::Applying;
use crate::position::Position;
use crate::row::Tally;
use crate::spec::Table;
use crate::warehouse::Row;

impl Run<'_> {
    /// Returns false if another run has written that manifest.
    pub(super) fn deliver(
        &mut self,
        outbox: &Outbox,
        staged: &Staged,
        merge: Merge,
        position: Position,
    ) -> Result<bool> {
        let applying = Applying {
            stale_before: merge.stale_before,
            complete: merge.max_deletes.is_some(),
            limit: merge.max_deletes,
            distinct: merge.distinct,
            repair: merge.repair,
            range: Merge::label(merge.range),
        };
        let folder = outbox.storage.name_of(&staged.folder);
        let delivery = Delivery { batch: Some((&staged.manifest, folder)), merge: applying, ..Delivery::default() };
        // After an error the manifest may be there, and so its parts must be.
        staged.is_kept.set(true);
        outbox.commit(self.session, &mut self.state, position, delivery).inspect(|is_ours| staged.is_kept.set(*is_ours))
    }
}

/// What guard.sql would count, as far as the batch alone says that: every row is taken for an insert.
pub(super) fn counts(table: &Table, tally: &Tally) -> Row {
    let of_column = |place: usize| {
        let (filled, misfits) = (tally.filled[place], tally.misfits[place]);
        let empty = tally.documents - filled;
        [("new_misfits", misfits), ("filled", filled), ("emptied", 0), ("was_filled", 0), ("inserted_empty", empty)]
            .map(|(name, count)| (format!("{name}_{place}"), count))
    };
    let counts =
        table.guarded().flat_map(|(place, ..)| of_column(place)).chain([("inserts".to_owned(), tally.documents)]);
    counts.map(|(name, count)| (name, count.to_string())).collect()
}
