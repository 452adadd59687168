//! Rows in memory, by column. Values are encoded as by `cell::put`, whether they come from the source or the warehouse.

use crate::model::spec::Table;

/// One row's values, in the table's order.
pub type Line<'a> = [Option<&'a [u8]>];

/// One column's values, end to end.
#[derive(Default)]
pub struct Cells {
    pub bytes: Vec<u8>,
    /// Where each value that is not NULL ends.
    pub ends: Vec<usize>,
    /// For each row, 1 for a value and 0 for NULL.
    pub levels: Vec<i16>,
}

impl Cells {
    #[inline]
    pub fn close(&mut self, filled: bool) {
        self.ends.extend(filled.then_some(self.bytes.len()));
        self.levels.push(filled.into());
    }

    /// Gives the last row, which must be NULL, a value.
    pub fn fill_last(&mut self, value: &[u8]) {
        debug_assert_eq!(self.levels.last(), Some(&0));
        self.levels.pop();
        self.bytes.extend(value);
        self.close(true);
    }

    #[inline]
    pub(super) fn start(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }
}

/// Rows by column, in the table's order.
pub struct Rows {
    pub columns: Vec<Cells>,
    pub count: u64,
}

impl Rows {
    pub fn new(table: &Table) -> Self {
        Self { columns: table.columns.iter().map(|_| Cells::default()).collect(), count: 0 }
    }

    /// With `Table::staged_columns`.
    pub fn staged(table: &Table) -> Self {
        Self { columns: table.staged_columns().iter().map(|_| Cells::default()).collect(), count: 0 }
    }

    /// Empties the buffers, and keeps about the capacity that they used, so that the next rows need no new memory.
    pub fn recycle(&mut self, most_bytes: usize) {
        let room = |used: usize| (used + used / 8).min(most_bytes);
        for Cells { bytes, ends, levels } in &mut self.columns {
            let used = [bytes.len(), ends.len(), levels.len()];
            bytes.clear();
            bytes.shrink_to(room(used[0]));
            ends.shrink_to(room(used[1]));
            levels.shrink_to(room(used[2]));
        }
        self.clear();
    }

    pub fn clear(&mut self) {
        self.count = 0;
        for Cells { bytes, ends, levels } in &mut self.columns {
            bytes.clear();
            ends.clear();
            levels.clear();
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = Vec<Option<&[u8]>>> {
        let mut taken = vec![0; self.columns.len()];
        (0..self.count as usize).map(move |row| {
            let cells = self.columns.iter().zip(&mut taken).map(|(cells, taken)| {
                (cells.levels[row] == 1).then(|| {
                    *taken += 1;
                    &cells.bytes[cells.ends[..*taken - 1].last().copied().unwrap_or(0)..cells.ends[*taken - 1]]
                })
            });
            cells.collect()
        })
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|cells| cells.bytes.len() + 10 * cells.levels.len()).sum()
    }
}
