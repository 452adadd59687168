//! Tells lag from loss. A difference is in flight only if the next sync will write that very row.
//!
//! A sync writes a row if it reads the document, and the row is absent or holds another version. The second half is the
//! comparison's to find out, and the first is found out here.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64;

use super::Reconcile;
use crate::config::{SyncMode, Undated};
use crate::diagnostic::Result;
use crate::document::{Document, Value};
use crate::position::{Digest, Position};
use crate::row::{Key, Scratch};
use crate::source::Query;

/// Whether the next sync reads a document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    No,
    /// If anything has changed where it reads. That need not be this document.
    Along,
    /// If anything has, and this document did change since the last sync.
    Changed,
}

/// What has changed since a position.
pub enum Pending {
    Nothing,
    Something,
    /// The hashes of the ids in a change stream's events.
    Ids(HashSet<u64>),
}

impl Pending {
    pub fn reach(&self, key: &Key, claimed: Reach) -> Reach {
        match self {
            Self::Something => claimed,
            Self::Ids(ids) if claimed != Reach::No && ids.contains(&xxh3_64(key.id().as_bytes())) => Reach::Changed,
            _ => Reach::No,
        }
    }
}

impl Reconcile<'_> {
    /// What a document, or its absence, says by itself.
    pub(super) fn claim(&self, position: &Position, document: Option<Document>) -> Reach {
        let table = self.link.table;
        let Some(cursor) = &table.sync.cursor else { return Reach::Along };
        match document.map(|document| document.find(cursor.keys())) {
            // A watermark sees no delete.
            None => Reach::No,
            Some(Some(Value::Date(millis))) if Some(millis) < position.read_from => Reach::No,
            Some(Some(Value::Date(millis))) if Some(millis) > position.synced_through => Reach::Changed,
            Some(Some(Value::Date(_))) => Reach::Along,
            Some(_) if table.undated == Undated::Reread => Reach::Along,
            Some(_) => Reach::No,
        }
    }

    pub(super) fn pending(&self, position: &Position) -> Result<Pending> {
        let (link, table) = (self.link, self.link.table);
        let digest = match (table.sync.mode, &table.sync.cursor) {
            _ if !self.plan.follows => return Ok(Pending::Nothing),
            (SyncMode::Once, _) => return Ok(Pending::Nothing),
            (SyncMode::Full, _) => self.scanned.iter().fold(Digest::default(), |sum, range| sum + range.digest),
            (_, Some(cursor)) => {
                let since = Query::since(cursor, position.read_from);
                let undated = (table.undated == Undated::Reread).then(|| Query::Undated { cursor: cursor.clone() });
                let (mut sum, mut scratch) = (Digest::default(), Scratch::default());
                for query in undated.into_iter().chain([since]) {
                    link.scan(&query, &mut |document| {
                        link.encoder.hash(document, &mut scratch).map(|hash| sum = sum + hash)
                    })?;
                }
                sum
            }
            (_, None) => {
                let mut ids = HashSet::new();
                let live = link.live.collection()?;
                live.changes(link.stream_start(position)?, live.now()?, &mut |changes| {
                    let mut keys = changes.keys.into_iter().map(|key| link.encoder.key(key, true));
                    keys.try_for_each(|key| key.map(|key| _ = ids.insert(xxh3_64(key.id().as_bytes()))))
                })?;
                return Ok(Pending::Ids(ids));
            }
        };
        Ok(if position.digest == Some(digest) { Pending::Nothing } else { Pending::Something })
    }
}
