//! What the job does about history besides its SQL: a change of mode, and the changes that `append` does not load.

use super::Run;
use crate::diagnostic::{Error, Result, Warning};
use crate::figure;
use crate::position::Position;
use crate::spec::Table;

pub(super) fn passed_over(table: &Table, documents: u64) -> Option<Warning> {
    let message = format!(
        "the table only appends, so it lacks the changes to {}; `reconcile --repair` writes them",
        figure::counted(documents, "document")
    );
    (documents > 0).then(|| Warning::about(&table.key, "changed-facts", message))
}

impl Run<'_> {
    /// Makes versions of the rows that another mode has loaded.
    pub(super) fn begin_versions(&mut self) -> Result<()> {
        while self.table.has_versions() && !self.state.position.versioned && !self.state.position.paused {
            self.swap_with("begin_versions", Position { versioned: true, ..self.state.position.clone() })?;
        }
        Ok(())
    }

    /// Runs a statement that moves the position, and changes rows but not their number.
    pub(super) fn swap_with(&mut self, statement: &str, position: Position) -> Result<bool> {
        let (session, rows) = (self.session, self.state.table_rows);
        self.state.swap(session, position, |parameters| session.bookkeep(statement, &parameters).map(|_| Some(rows)))
    }

    /// Refuses to go on in another mode while the versions are there, which its view shows as documents.
    pub(super) fn end_versions(&mut self) -> Result<()> {
        if self.table.has_versions() || !self.state.position.versioned {
            return Ok(());
        }
        let counted = self.session.bookkeep("count_versions", &[])?.rows;
        if let versions @ 1.. = counted.first().map_or(Ok(0), |row| row.number("versions"))? {
            let message = format!("the table still has {}", figure::counted(versions, "older version"));
            let help = "run `reconcile --repair`, which keeps one row for each document";
            return Err(Error::refused("older-versions", message).help(help));
        }
        self.state.update(self.session, |position| Ok(std::mem::take(&mut position.versioned)))
    }
}
