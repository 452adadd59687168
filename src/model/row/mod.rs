//! Turns a raw document into a row: its key, its typed columns and its payload, masked.
//!
//! One encoder serves backfills, changes and deletes, so that they agree on every key.

mod cell;
mod geojson;
mod hash;
mod id;
mod json;
mod key;
mod masking;
mod merge_key;
mod rows;
mod subject;
mod survey;
mod wanted;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

pub use self::cell::{cell_text, day_of, day_text};
pub use self::hash::{HashKey, seal, unseal};
pub use self::id::IdText;
use self::json::{Json, put_hex};
pub use self::key::{Key, exact_number};
pub use self::masking::{Remasked, Stored};
use self::merge_key::id_of;
pub use self::rows::{Cells, Line, Rows};
pub use self::subject::{Person, subject_ids};
pub use self::survey::Survey;
use self::survey::{Findings, Masking, Shortcut};
use self::wanted::{Found, Wanted};
use crate::base::document::{Document, Value, object_id_time};
use crate::base::kind::ColumnType;
use crate::base::mask::Masker;
use crate::base::{Error, FieldPath, Result, tenant};
use crate::model::position::Digest;
use crate::model::spec::{Content, Table};

/// BigQuery loads Parquet rows of up to 50 MB.
const MAX_ROW_BYTES: usize = 40 << 20;

/// Counts over the documents of a batch. `filled` and `misfits` are indexed by column.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub documents: u64,
    pub with_misfits: u64,
    pub filled: Vec<u64>,
    pub misfits: Vec<u64>,
    /// How many rows list each name in `_misfits`.
    pub named: BTreeMap<String, u64>,
    /// Possible renames, by column index and the `Survey` number of a path that the view lacks.
    pub moved: BTreeMap<(usize, usize), Moved>,
    /// How many documents lack each of the table's watched fields.
    pub absent: Vec<u64>,
    pub digest: Digest,
    /// The days that the rows fall on, if the table is partitioned by day.
    pub days: HashSet<i64, foldhash::fast::RandomState>,
}

/// Documents that lack a column's field, and have a new one.
#[derive(Clone, Debug, Default)]
pub struct Moved {
    pub documents: u64,
    /// Some of the new field's values, as the column would hold them.
    pub cells: BTreeSet<Vec<u8>>,
}

const MAX_MOVED_CELLS: usize = 100;

impl Tally {
    pub fn new(table: &Table) -> Self {
        let zeros = vec![0; table.columns.len()];
        Self { filled: zeros.clone(), misfits: zeros, absent: vec![0; table.watched.len()], ..Self::default() }
    }
}

/// Stores a payload that is too large for a row, and returns the JSON that refers to it.
pub type Spill<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<String>;

pub struct Encoder<'t> {
    pub table: &'t Table,
    key: Option<HashKey>,
    /// The shard key's paths, each with whether it is masked.
    shard_key: Vec<(FieldPath, bool)>,
    hashes_id: bool,
    has_tenants: bool,
    wanted: Wanted,
    watched: Wanted,
    /// A hash of the row format, mixed into each row's hash so that a format change rewrites the row.
    format_hash: u64,
    /// The index of the partition column, if the table is partitioned by day.
    daily: Option<usize>,
    /// For each column, whether the rename guard watches it.
    guarded: Vec<bool>,
    /// The indexes of `_payload` and `_misfits`.
    payload_at: usize,
    misfits_at: usize,
    has_variants: bool,
}

/// Where a row's key comes from.
#[derive(Clone, Copy)]
enum Identity<'a> {
    /// The document before it was masked, and a tenant's database.
    Source(Document<'a>, Option<&'a str>),
    /// The stored row that is being replaced.
    Stored(&'a Line<'a>),
}

/// Buffers that are reused from one document to the next.
#[derive(Default)]
pub struct Scratch {
    masker: Masker,
    keys: Vec<u64>,
    entered: Vec<*const Wanted>,
    survey: Option<Survey>,
    shortcut: Shortcut,
}

impl Scratch {
    /// Returns the survey of all documents that were encoded with these buffers.
    pub fn survey(&mut self, table: &Table) -> &mut Survey {
        self.survey.get_or_insert_with(|| Survey::new(table))
    }
}

impl<'t> Encoder<'t> {
    /// `shard_key` is the source's current shard key. It may be empty even if the table has a `_shard_key` column.
    pub fn new(table: &'t Table, shard_key: &[FieldPath], hash_key: Option<HashKey>) -> Result<Self> {
        if !shard_key.is_empty() && table.shard_key().is_none() {
            let listed = Vec::from_iter(shard_key.iter().map(|path| crate::base::quote::string(&path.to_string())));
            let message = "the collection is sharded so that `_id` may repeat, and two documents would be one row";
            let help = format!("set `shard_key = [{}]` in alluvia.toml", listed.join(", "));
            return Err(Error::refused("shard-key", message).help(help));
        }
        let is_masked = |path: &FieldPath| table.masks().listed().any(|mask| mask.covers(path) || path.covers(mask));
        let shard_key = Vec::from_iter(shard_key.iter().map(|path| (path.clone(), is_masked(path))));
        if hash_key.is_none() && (!table.hash.is_empty() || shard_key.iter().any(|(_, masked)| *masked)) {
            let error = Error::input("no-hash-key", "the table hashes some fields, and ALLUVIA_HASH_KEY is not set");
            return Err(error.help("set it to the secret key; on Cloud Run it comes from `hash_secret`"));
        }
        let mut wanted = Wanted::default();
        let mut row_format =
            format!("{} {:?}", table.payload, shard_key.iter().map(|(path, _)| path.to_string()).collect::<Vec<_>>());
        for (index, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.is_validity()) {
            row_format += &format!("\n{} {}", column.name, column.r#type);
            if let Content::Field { path, .. } = &column.content {
                wanted.insert(path.keys(), index);
                // The constant `false` must stay: stored row hashes were computed with it.
                row_format += &format!(" {path} false");
            }
        }
        let daily = table.daily_column();
        let (hashes_id, has_tenants) = (table.hashes_id(), table.has_tenants());
        let mut watched = Wanted::default();
        table.watched.iter().enumerate().for_each(|(index, path)| watched.insert(path.keys(), index));
        let mut guarded = vec![false; table.columns.len()];
        table.guarded().for_each(|(index, ..)| guarded[index] = true);
        let format_hash = xxh3_64(row_format.as_bytes());
        let index_of = |content| table.columns.iter().position(|column| column.content == content).unwrap_or(0);
        Ok(Self {
            table,
            key: hash_key,
            shard_key,
            hashes_id,
            has_tenants,
            wanted,
            watched,
            format_hash,
            daily,
            guarded,
            payload_at: index_of(Content::Payload),
            misfits_at: index_of(Content::Misfits),
            has_variants: table.target.features().has_variants,
        })
    }

    /// Appends a document's row, and returns its hash. After an error, `rows` must be discarded.
    pub fn encode(
        &self,
        bytes: &[u8],
        rows: &mut Rows,
        tally: &mut Tally,
        scratch: &mut Scratch,
        spill: Spill,
    ) -> Result<Digest> {
        let (database, original) = self.untag(Document::new(bytes)?);
        let masked: Cow<[u8]>;
        let mut found = vec![Found::Nothing; self.table.columns.len()];
        let mut findings = self.take_shortcut((original, Masking::Pending), &mut found, rows, scratch);
        if findings.is_some() {
            masked = if self.has_tenants { original.to_bytes().into() } else { bytes.into() };
        } else {
            masked = self.masked(bytes, original, scratch)?;
            findings = self.take_shortcut((Document::new(&masked)?, Masking::Done), &mut found, rows, scratch);
        }
        let identity = Identity::Source(original, database);
        self.put((&masked, findings.map(|findings| (findings, &found[..]))), identity, rows, tally, scratch, spill)
    }

    /// Appends the payload and finds the columns' values, unless it returns `None`.
    fn take_shortcut<'d>(
        &self,
        document: (Document<'d>, Masking),
        found: &mut [Found<'d>],
        rows: &mut Rows,
        Scratch { keys, survey, shortcut, .. }: &mut Scratch,
    ) -> Option<Findings<'d>> {
        let mut json = self.json(&mut rows.columns[self.payload_at].bytes, keys);
        shortcut.take((self.table, survey.as_mut()?), document, &mut json, found)
    }

    fn json<'a>(&self, out: &'a mut Vec<u8>, keys: &'a mut Vec<u64>) -> Json<'a> {
        let mut json = Json::new(out, self.table.payload, keys);
        json.is_variant = self.has_variants;
        json
    }

    fn untag<'a>(&self, document: Document<'a>) -> (Option<&'a str>, Document<'a>) {
        if self.has_tenants { tenant::untag(document) } else { (None, document) }
    }

    /// Returns what lands of a document. `original` is `bytes` without a tenant's tag.
    fn masked<'a>(&self, bytes: &'a [u8], original: Document, scratch: &mut Scratch) -> Result<Cow<'a, [u8]>> {
        let copy = self.mask(original, scratch)?.or_else(|| self.has_tenants.then(|| original.to_bytes()));
        Ok(copy.map_or(bytes.into(), Cow::from))
    }

    /// Appends the replacement for a stored row, with `masked` as its payload. It keeps the old row's key and hash.
    pub fn encode_stored(
        &self,
        (masked, stored): (&[u8], &Line),
        rows: &mut Rows,
        tally: &mut Tally,
        scratch: &mut Scratch,
        spill: Spill,
    ) -> Result<Digest> {
        self.put((masked, None), Identity::Stored(stored), rows, tally, scratch, spill)
    }

    /// `walked` is what the shortcut has found, if it has appended the payload.
    fn put(
        &self,
        (masked, walked): (&[u8], Option<(Findings, &[Found])>),
        identity: Identity,
        rows: &mut Rows,
        tally: &mut Tally,
        scratch: &mut Scratch,
        spill: Spill,
    ) -> Result<Digest> {
        let document = Document::new(masked)?;
        let (original, id, database) = match identity {
            Identity::Source(original, database) => (original, id_of(original)?, database),
            Identity::Stored(_) => (document, Value::Null, None),
        };
        let (has_payload, mut searched) = (walked.is_some(), Vec::new());
        let (findings, found) = match walked {
            Some(walked) => walked,
            None => {
                searched.resize(self.table.columns.len(), Found::Nothing);
                scratch.entered.clear();
                self.wanted.find(document, &mut searched, &mut scratch.entered)?;
                (scratch.survey(self.table).check(self.table, document)?, &searched[..])
            }
        };
        let hash = self.digest(masked, &findings);

        let (mut misfits, mut row_bytes, mut id_type) = (Vec::new(), 0, "");
        let Self { payload_at, misfits_at, .. } = *self;
        for (index, (column, cells)) in self.table.columns.iter().zip(&mut rows.columns).enumerate() {
            let (start, out) = (cells.start(), &mut cells.bytes);
            let mut json = |out: &mut Vec<u8>, value| {
                let mut json = self.json(out, &mut scratch.keys);
                json.value(value).map(|()| json.inexact)
            };
            let (filled, misfit) = match (&column.content, &found[index]) {
                (Content::Field { .. }, Found::Nothing | Found::Value(Value::Null | Value::Undefined)) => {
                    (false, false)
                }
                (Content::Field { .. }, Found::Blocked) => (false, true),
                (Content::Field { .. }, Found::Value(value)) if column.r#type == ColumnType::Json => {
                    (true, json(out, *value)?)
                }
                (Content::Field { .. }, Found::Value(value)) => {
                    let filled = cell::put(out, *value, column.r#type, self.table.payload).is_some();
                    (filled, !filled)
                }
                (Content::Payload, _) => (true, !has_payload && json(out, Value::Object(document))?),
                (Content::Misfits, _) => continue,
                _ if let Identity::Stored(stored) = identity => {
                    (stored[index].inspect(|cell| out.extend(*cell)).is_some(), false)
                }
                (Content::IdTime, _) => {
                    let time = if let Value::ObjectId(id) = id { Value::Date(object_id_time(id)) } else { id };
                    let filled = matches!(time, Value::Date(_))
                        && cell::put(out, time, column.r#type, self.table.payload).is_some();
                    (filled, false)
                }
                (Content::RowHash, _) => {
                    put_hex(out, &hash.0.to_be_bytes());
                    (true, false)
                }
                (content, _) => (
                    self.put_key(out, content, (id, &mut id_type, database), &|path| original.find(path.keys()))?,
                    false,
                ),
            };
            if filled && self.daily == Some(index) {
                tally.days.insert(day_of(&out[start..]));
            }
            if !filled && !misfit && self.guarded[index] {
                self.note_moves(index, &findings, tally);
            }
            row_bytes += out.len() - start;
            misfits.extend((misfit && column.wider.is_none()).then_some(index));
            tally.filled[index] += u64::from(filled);
            cells.close(filled);
        }

        let is_too_large = row_bytes > MAX_ROW_BYTES;
        if is_too_large {
            let cells = &mut rows.columns[payload_at];
            cells.ends.pop();
            // The payload can be six times the document's size, so move it out and copy the earlier rows instead.
            let (start, mut payload) = (cells.start(), std::mem::take(&mut cells.bytes));
            cells.bytes.extend(payload.drain(..start));
            payload.shrink_to_fit();
            cells.bytes.extend(spill(payload)?.as_bytes());
            cells.ends.push(cells.bytes.len());
        }
        // A stored payload no longer shows what JSON could not represent, so its misfit is carried over.
        let names_payload = |names: &[u8]| names.split(|byte| *byte == b',').any(|name| name == b"_payload");
        let was_misfit = matches!(identity, Identity::Stored(stored) if stored[misfits_at].is_some_and(names_payload));
        if (is_too_large || was_misfit) && !misfits.contains(&payload_at) {
            misfits.push(payload_at);
        }
        let has_misfits = !(misfits.is_empty() && findings.misfits.is_empty());
        if has_misfits {
            self.name_misfits(&misfits, &findings, &mut rows.columns[misfits_at].bytes, tally);
        }
        rows.columns[misfits_at].close(has_misfits);
        tally.documents += 1;
        tally.digest = tally.digest + hash;
        rows.count += 1;
        Ok(hash)
    }

    /// Appends a row's `_misfits`, and counts them. `columns` has the indexes of the columns that do not fit.
    fn name_misfits(&self, columns: &[usize], findings: &Findings, out: &mut Vec<u8>, tally: &mut Tally) {
        let of_view = findings.misfits.iter().map(|index| self.table.readings[*index].name.as_str());
        let names = columns.iter().map(|index| self.table.name_in_view(&self.table.columns[*index])).chain(of_view);
        let names = Vec::from_iter(names.collect::<indexmap::IndexSet<_>>());
        out.extend(names.join(",").as_bytes());
        columns.iter().for_each(|index| tally.misfits[*index] += 1);
        names.iter().for_each(|name| *tally.named.entry((*name).to_owned()).or_default() += 1);
        tally.with_misfits += 1;
    }

    /// Masks a document, checks it against the view, and passes both results to `inspect`.
    fn check<T>(&self, bytes: &[u8], scratch: &mut Scratch, inspect: impl FnOnce(&[u8], Findings) -> T) -> Result<T> {
        let masked = &self.masked(bytes, self.untag(Document::new(bytes)?).1, scratch)?;
        Ok(inspect(masked, scratch.survey(self.table).check(self.table, Document::new(masked)?)?))
    }

    /// Adds a document to the survey, and returns whether a change to the view may have changed its row. For
    /// `is_first`, see `Recheck::is_first`.
    pub fn recheck(&self, bytes: &[u8], is_first: bool, scratch: &mut Scratch) -> Result<bool> {
        self.check(bytes, scratch, |_, findings| {
            findings.is_flagged || !findings.misfits.is_empty() || is_first && !findings.converted.is_empty()
        })
    }

    /// Records the new fields of a document that lacks the column at `index`, as evidence of a rename.
    fn note_moves(&self, index: usize, findings: &Findings, tally: &mut Tally) {
        for (path, value) in &findings.new_values {
            let (moved, mut cell) = (tally.moved.entry((index, *path)).or_default(), Vec::new());
            moved.documents += 1;
            let r#type = self.table.columns[index].r#type;
            if moved.cells.len() < MAX_MOVED_CELLS
                && cell::put(&mut cell, *value, r#type, self.table.payload).is_some()
                && cell.len() <= 256
            {
                moved.cells.insert(cell);
            }
        }
    }

    /// Counts the watched fields that a document lacks, before it is masked.
    pub fn watch(&self, bytes: &[u8], tally: &mut Tally, scratch: &mut Scratch) -> Result<()> {
        let mut found = vec![Found::Nothing; tally.absent.len()];
        scratch.entered.clear();
        self.watched.find(Document::new(bytes)?, &mut found, &mut scratch.entered)?;
        for (absent, found) in tally.absent.iter_mut().zip(found) {
            *absent += u64::from(matches!(found, Found::Nothing));
        }
        Ok(())
    }

    /// Returns the hash that `encode` would give the document's row.
    pub fn hash(&self, bytes: &[u8], scratch: &mut Scratch) -> Result<Digest> {
        self.check(bytes, scratch, |masked, findings| self.digest(masked, &findings))
    }

    /// The hash's high half depends only on the document, so SQL can tell a new version from a new row format.
    fn digest(&self, masked: &[u8], findings: &Findings) -> Digest {
        Digest(xxh3_128(masked) ^ u128::from(self.format_hash ^ findings.mark(self.table)))
    }

    /// Appends the row that deletes a document.
    pub fn delete(&self, key: &Key, millis: i64, rows: &mut Rows) {
        let mut parts = key.parts();
        for (column, cells) in self.table.columns.iter().zip(&mut rows.columns) {
            let filled = match &column.content {
                Content::DeletedAt => {
                    cell::put(&mut cells.bytes, Value::Date(millis), column.r#type, self.table.payload)
                }
                _ if column.is_key() => parts.next().map(|part| cells.bytes.extend(part)),
                _ => None,
            };
            cells.close(filled.is_some());
        }
        rows.count += 1;
    }
}

#[cfg(test)]
mod tests;
