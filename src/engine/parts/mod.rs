//! Stores a batch's rows as Parquet parts, and then a manifest that lists them.

mod parquet;

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};

use ::parquet::schema::types::TypePtr;

use super::batch::PART_BYTES;
use crate::base::{Error, Result, layout, name};
use crate::engine::warehouse::RowSink;
use crate::model::manifest::{Manifest, Part};
use crate::model::row::{Cells, Rows};
use crate::model::{Table, manifest};
use crate::platform::Storage;

/// Unless it is told to `keep` them, it deletes its files when it is dropped.
pub struct PartWriter {
    pub folder: Storage,
    pub manifest: Manifest,
    pub keep: bool,
    schema: TypePtr,
    /// While one part is filled, the one before is compressed, and the one before that is stored.
    compressing: Option<JoinHandle<Result<Compressed>>>,
    storing: Option<JoinHandle<Result<Part>>>,
    /// The rows that have been handed over.
    taken: u64,
    is_finished: bool,
}

struct Compressed {
    content: Vec<u8>,
    rows: u64,
    /// The rows' emptied buffers.
    buffers: Rows,
}

fn joined<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl PartWriter {
    pub fn new(table: &Table, folder: Storage, run_id: &str) -> Self {
        let (manifest, schema) = (Manifest::empty(&table.name, run_id), parquet::schema(table));
        Self { folder, manifest, keep: false, schema, compressing: None, storing: None, taken: 0, is_finished: false }
    }

    /// For the batch with this `number` in a run.
    pub fn in_bucket(table: &Table, bucket: &Storage, run_id: &str, number: u32) -> Self {
        Self::new(table, bucket.folder(&format!("parts/{}/{run_id}/{number:04}", table.name)), run_id)
    }

    /// Waits for the part that is being compressed, starts to store it, and returns its buffers.
    fn store_next(&mut self) -> Result<Option<Rows>> {
        let Some(Compressed { content, rows, buffers }) = self.compressing.take().map(joined).transpose()? else {
            return Ok(None);
        };
        self.await_stored()?;
        let path = format!("part-{}-{:05}.parquet", self.manifest.run_id, self.manifest.parts.len());
        let folder = self.folder.clone();
        self.storing = Some(thread::spawn(move || {
            let part = Part { path, rows, bytes: content.len() as u64, sha256: name::sha256(&content) };
            folder.put(&part.path, content).map(|()| part)
        }));
        Ok(Some(buffers))
    }

    fn await_stored(&mut self) -> Result<()> {
        if let Some(part) = self.storing.take().map(joined).transpose()? {
            self.manifest.rows += part.rows;
            self.manifest.parts.push(part);
        }
        Ok(())
    }

    /// Stores the manifest, and returns the rows in its parts.
    pub fn finish(&mut self, misfits: &BTreeMap<String, u64>) -> Result<u64> {
        self.store_next()?;
        self.await_stored()?;
        self.manifest.misfits = misfits.clone();
        self.folder.put(manifest::FILE_NAME, layout::json(&self.manifest).into_bytes())?;
        self.is_finished = true;
        Ok(self.manifest.rows)
    }
}

impl RowSink for PartWriter {
    fn write(&mut self, rows: &mut Rows) -> Result<()> {
        // Waiting first keeps the rows of two parts in memory, and not of three.
        let empty = || Rows { columns: rows.columns.iter().map(|_| Cells::default()).collect(), count: 0 };
        let buffers = self.store_next()?.unwrap_or_else(empty);
        let (mut full, schema, first) = (std::mem::replace(rows, buffers), self.schema.clone(), self.taken);
        self.taken += full.count;
        self.compressing = Some(thread::spawn(move || {
            let content = parquet::write(schema, &mut full, first)
                .map_err(|cause| Error::outside("storage", format!("cannot write Parquet: {cause}")))?;
            let rows = full.count;
            full.recycle(PART_BYTES);
            Ok(Compressed { content, rows, buffers: full })
        }));
        Ok(())
    }
}

impl Drop for PartWriter {
    fn drop(&mut self) {
        if self.keep {
            return;
        }
        self.manifest.parts.extend(self.storing.take().and_then(|storing| storing.join().ok()?.ok()));
        let parts = self.manifest.parts.iter().map(|part| &*part.path);
        self.is_finished
            .then_some(manifest::FILE_NAME)
            .into_iter()
            .chain(parts)
            .for_each(|name| self.folder.discard(name));
    }
}
