//! Loads the current state of each document that a change stream names.

use std::collections::HashSet;

use super::Run;
use super::commit::Merge;
use crate::diagnostic::Result;
use crate::document::Document;
use crate::extract::Batch;
use crate::position::Position;
use crate::source::{Id, Query};

impl Run<'_> {
    pub(super) fn follow_stream(&mut self) -> Result<bool> {
        let (live, link, limit) = (self.live.collection()?, self.link, self.session.job.spec.batch_bytes);
        let start = self.link.stream_start(&self.state.position)?;

        let mut batch = self.batch();
        let mut reached = None;
        let advance = |position: &mut Position, (token, through): &(String, i64)| {
            (position.token, position.since) = (Some(token.clone()), None);
            position.synced_through = Some(*through);
        };
        live.changes(start, live.now()?, &mut |changes| {
            self.fetch(&changes.keys, changes.through, &mut batch)?;
            let reached = reached.insert((link.seal(changes.token), changes.through));
            if batch.is_full(limit) {
                let full = std::mem::replace(&mut batch, self.batch());
                if !self.commit_changes(full, Merge::default(), |position| advance(position, reached))? {
                    return Err(super::overtaken());
                }
            }
            Ok(())
        })?;
        live.confirm_identity()?;

        let reached = reached.expect("a stream gives at least one batch");
        if batch.rows > 0 {
            return self.commit_changes(batch, Merge::default(), |position| advance(position, &reached));
        }
        let mut position = self.state.position.clone();
        advance(&mut position, &reached);
        self.state.rest_at(self.session, position)
    }

    /// Adds the documents that have these keys' ids now, and a delete for each key that none of them has. Looking up
    /// by id alone also finds a document whose shard key has changed.
    fn fetch(&self, keys: &[Document], millis: i64, batch: &mut Batch) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let ids = keys.iter().map(|key| Id::of(*key)).collect::<Result<Vec<_>>>()?;
        let mut found = HashSet::new();
        let before = batch.rows;
        self.link.scan(&Query::Ids(ids), &mut |document| {
            found.insert(self.encoder.key(Document::new(document)?, false)?);
            batch.add(document).map(drop)
        })?;
        let mut confirmed = false;
        for key in keys {
            let (is_erased, key) = (self.link.erased.covers(*key)?, self.encoder.key(*key, true)?);
            if !is_erased && found.insert(key.clone()) {
                // Finding nothing proves a delete only in the collection that the event came from.
                if !std::mem::replace(&mut confirmed, true) {
                    self.live.confirm_identity()?;
                }
                batch.delete(&key, millis)?;
            }
        }
        self.audit.count(|counts| counts.read += batch.rows - before);
        Ok(())
    }
}
