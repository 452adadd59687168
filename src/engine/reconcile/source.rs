//! Scans the source to spill each document's key and digest, and looks documents up again by id.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Reconcile;
use super::counts::TableCounts;
use super::level::Level;
use super::spill::{Record, Spill, Spiller};
use crate::base::Result;
use crate::base::document::Document;
use crate::engine::batch;
use crate::engine::pipeline::Pipeline;
use crate::engine::source::{Id, Query};
use crate::model::config::SyncMode;
use crate::model::position::Digest;
use crate::model::row::{Key, Line, Rows, Scratch, Tally};
use crate::platform::progress;

/// Far below the 16 MB that a command may have.
const LOOKUP_BYTES: usize = 1 << 20;

/// The checkpoint of a range of the source.
#[derive(Serialize, Deserialize)]
pub struct Scanned {
    pub documents: u64,
    /// The sum of their row hashes, if whole documents were read.
    pub digest: Digest,
    /// Only at the level `counts`.
    pub census: TableCounts,
    pub spills: Vec<Spill>,
    /// The `_id` of its first document's row, which may serve to cut the table.
    pub first_id: Option<String>,
}

/// Makes rows as a sync would, one at a time, and stores nothing.
pub(super) struct Encoding<'a> {
    pipeline: &'a Pipeline<'a>,
    rows: Rows,
    pub tally: Tally,
    scratch: Scratch,
}

impl<'a> Encoding<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        let table = pipeline.table;
        Self { pipeline, rows: Rows::new(table), tally: Tally::new(table), scratch: Scratch::default() }
    }

    pub fn line(&mut self, document: &[u8]) -> Result<Vec<Option<&[u8]>>> {
        let pipeline = self.pipeline;
        self.rows.clear();
        let mut refer = |payload: Vec<u8>| Ok(batch::reference(&pipeline.payloads(), &payload).1);
        pipeline.encoder.encode(document, &mut self.rows, &mut self.tally, &mut self.scratch, &mut refer)?;
        Ok(self.rows.lines().next().expect("a row was just added"))
    }
}

impl Reconcile<'_> {
    pub(super) fn scan(&self, range: usize) -> Result<Scanned> {
        let Self { pipeline, plan, comparer, options, .. } = self;
        progress::step(&format!("{}: reading range {} of {}", pipeline.table.name, range + 1, plan.ranges.len() + 1));
        // Only whole documents tell whether a full sync has anything new to load.
        let keys_only = options.level == Level::Ids && pipeline.table.sync.mode != SyncMode::Full;
        let query = Query::between(&pipeline.unseal_bounds(&plan.ranges)?, range, keys_only);

        let (mut encoding, mut census) = (Encoding::new(pipeline), TableCounts::default());
        let (mut spiller, mut first_id) = (Spiller::new(self, plan.slice_count, 0), None);
        let documents = pipeline.scan_counted(&query, &mut |bytes| {
            let document = Document::new(bytes)?;
            let (key, digest) = if keys_only {
                (pipeline.encoder.key(document, false)?, 0)
            } else {
                let line: &Line = &encoding.line(bytes)?;
                if options.level == Level::Counts {
                    census.count(pipeline.table, comparer.partition(line), line);
                }
                (comparer.key(line), comparer.digest(line))
            };
            let id = (!pipeline.encoder.has_id(&key)).then(|| Id::of(document)).transpose()?;
            first_id.get_or_insert_with(|| key.id().to_owned());
            spiller.push(&Record { key, id, digest: Some(digest), version: 0, is_recent: false })
        })?;
        let spills = spiller.finish()?;
        self.pipeline.session.count(|counts| counts.read += documents);
        Ok(Scanned { documents, digest: encoding.tally.digest, census, spills, first_id })
    }

    /// Returns the id to look a key up by. A hashed id cannot be recovered from its key, so it must be `known`.
    pub(super) fn id_for(&self, key: &Key, known: Option<&Id>) -> Option<Id> {
        known.cloned().or_else(|| self.pipeline.encoder.id_of_key(key).map(Id))
    }

    /// Calls `each` with the key and the current document for each of these ids that exists.
    pub(super) fn look_up(
        &self,
        ids: impl IntoIterator<Item = Id>,
        each: &mut dyn FnMut(Key, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut ids = ids.into_iter().peekable();
        while ids.peek().is_some() {
            let mut bytes = 0;
            let chunk = std::iter::from_fn(|| ids.next_if(|_| bytes < LOOKUP_BYTES).inspect(|id| bytes += id.0.len()));
            let query = Query::Ids(chunk.collect());
            self.pipeline.scan(&query, &mut |document| {
                each(self.pipeline.encoder.key(Document::new(document)?, false)?, document)
            })?;
        }
        // Finding nothing proves nothing in a collection that has been dropped.
        self.pipeline.source.confirm_identity()
    }

    /// Finds the ids behind hashed keys, by scanning every id.
    pub(super) fn search(&self, keys: &HashSet<&Key>) -> Result<HashMap<Key, Id>> {
        let mut found = HashMap::new();
        if !keys.is_empty() {
            self.pipeline.scan_counted(&Query::ALL_KEYS, &mut |document| {
                let document = Document::new(document)?;
                let key = self.pipeline.encoder.key(document, false)?;
                if keys.contains(&key) {
                    found.insert(key, Id::of(document)?);
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}
