//! Reads documents as raw batches, and resumes after the last batch when a cursor is lost.

use std::collections::HashSet;

use bson::raw::cstr;
use bson::{RawDocument, RawDocumentBuf, doc, rawdoc};
use futures_util::StreamExt;
use mongodb::action::Action;
use mongodb::options::SelectionCriteria;
use mongodb::raw_batch_cursor::RawBatch;
use xxhash_rust::xxh3::xxh3_128;

use super::collection::Collection;
use super::failure::failure;
use super::sampling::{TIME_LIMIT, most_draws};
use super::server::ask_within;
use crate::base::document::{Document, Flaw, Value, tag, write_document, write_key};
use crate::base::{Error, Result};
use crate::engine::source::{Description, Each, Id, Query, Source};
use crate::platform::retry::Retries;
use crate::platform::{progress, runtime};

/// The server's own bound on a batch is 16 MiB. Smaller ones hold less memory, and are as fast.
const BATCH_BYTES: u64 = 4 << 20;
/// Fewer random documents than this say too little.
const MIN_DRAWS: u64 = 100;

/// Returns the greatest possible id. A `find` with `min` and no `max` leaves out a document that has it.
pub fn max_key() -> Id {
    Id(rawdoc! { "_id": bson::RawBson::MaxKey }.into_bytes())
}

/// Returns a query for what the server leaves out of `query`.
pub fn remainder(query: &Query) -> Option<Query> {
    matches!(query, Query::Range { min: Some(_), max: None, .. }).then(|| Query::Ids(vec![max_key()]))
}

impl Collection {
    /// Builds the command for a query, without its read concern.
    pub(super) fn find(&self, query: &Query) -> Result<RawDocumentBuf> {
        let Some(filter) = &self.filter else { return self.find_unfiltered(query) };
        let (mut command, filter) =
            (RawDocumentBuf::new(), RawDocumentBuf::try_from(filter).map_err(|_| Flaw::Malformed)?);
        let unfiltered = self.find_unfiltered(query)?;
        for (key, value) in unfiltered.iter().flatten() {
            match (key.as_str(), value.as_array()) {
                ("filter", _) => {}
                ("pipeline", Some(stages)) => {
                    let mut stages = stages.to_owned();
                    stages.push(rawdoc! { "$match": filter.clone() });
                    command.append(key, stages);
                }
                _ => command.append(key, value),
            }
        }
        if let Ok(own) = unfiltered.get_document("filter") {
            command.append(cstr!("filter"), rawdoc! { "$and": [own.to_owned(), filter] });
        } else if unfiltered.get_str("find").is_ok() {
            command.append(cstr!("filter"), filter);
        }
        Ok(command)
    }

    pub(super) fn find_unfiltered(&self, query: &Query) -> Result<RawDocumentBuf> {
        let mut find = rawdoc! { "find": self.name.as_str() };
        let mut put = |fields: bson::Document| {
            let fields = RawDocumentBuf::try_from(&fields).map_err(|_| Flaw::Malformed)?;
            fields.iter().flatten().for_each(|(key, value)| find.append(key, value));
            Ok::<_, Error>(())
        };
        let hint = |cursor| self.cursor_index(cursor).map_or(doc! {}, |index| doc! { "hint": &index.name });
        let from = |millis| doc! { "$gte": bson::DateTime::from_millis(millis) };
        match query {
            Query::Range { .. } if !self.description.is_keyed => {}
            // `$gte` and `$lt` would match ids of one type only.
            Query::Range { min, max, .. } => {
                put(doc! { "hint": { "_id": 1 }, "sort": { "_id": 1 } })?;
                for (name, bound) in [(cstr!("min"), min), (cstr!("max"), max)] {
                    if let Some(bound) = bound {
                        find.append(name, RawDocument::from_bytes(&bound.0).map_err(|_| Flaw::Malformed)?);
                    }
                }
            }
            Query::Since { cursor, from: millis, until } => {
                let mut range = from(*millis);
                range.extend(until.map(|until| ("$lt".to_owned(), bson::DateTime::from_millis(until).into())));
                put(doc! { "filter": { cursor.to_dotted(): range } })?;
                if !self.multikey.get() {
                    put(doc! { "sort": { cursor.to_dotted(): 1 } })?;
                }
                put(hint(cursor))?;
            }
            Query::Undated { cursor } => {
                put(doc! { "filter": { cursor.to_dotted(): { "$not": from(i64::MIN) } } })?;
                put(hint(cursor))?;
            }
            Query::Ids(ids) => find.append(cstr!("filter"), among(ids)?),
            Query::Random(size) => match most_draws(self.size()?.0).min(*size) {
                // The collection is small, or a view. Its newest documents are where a change of shape shows first.
                draws if draws < (*size).min(MIN_DRAWS) => {
                    put(doc! { "limit": *size as i64 })?;
                    put(if self.description.is_keyed {
                        doc! { "sort": { "$natural": -1 } }
                    } else {
                        doc! {}
                    })?;
                }
                draws => {
                    let pipeline = bson::rawbson!([{ "$sample": { "size": draws as i64 } }]);
                    let (name, limit) = (self.name.as_str(), TIME_LIMIT.as_millis() as i64);
                    return Ok(rawdoc! { "aggregate": name, "pipeline": pipeline, "cursor": {}, "maxTimeMS": limit });
                }
            },
        }
        Ok(find)
    }

    /// Runs a command that returns a cursor, and fetches each batch while the one before is in use.
    pub(super) fn batches(
        &self,
        command: RawDocumentBuf,
        batch_size: Option<u32>,
        members: Option<&SelectionCriteria>,
        timeouts: u32,
    ) -> impl Iterator<Item = Result<RawBatch>> + use<> {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let (database, members) = (self.database.clone(), members.or(self.database.selection_criteria()).cloned());
        runtime::spawn(async move {
            let action =
                database.run_raw_cursor_command(command).optional(batch_size, |action, size| action.batch_size(size));
            let action = action.optional(members, |action, criteria| action.selection_criteria(criteria));
            let mut cursor = match action.batch().await {
                Ok(cursor) => cursor,
                Err(cause) => return drop(sender.send(Some(Err(cause))).await),
            };
            while let Ok(room) = sender.reserve().await {
                let batch = cursor.next().await;
                let more = matches!(batch, Some(Ok(_)));
                room.send(batch);
                if !more {
                    break;
                }
            }
        });
        // The cursor's end is sent as an explicit None, so that a task that died is not mistaken for it.
        let stopped = || Error::outside("mongodb", "the reader stopped before the cursor's end");
        std::iter::from_fn(move || {
            let next = async { receiver.recv().await.ok_or_else(stopped)?.transpose().map_err(failure) };
            ask_within(timeouts, next).transpose()
        })
    }

    /// Returns the command for a scan: `find`, with a read concern and a projection.
    fn scan_command(&self, query: &Query, members: Option<&SelectionCriteria>) -> Result<RawDocumentBuf> {
        let (mut command, mut concern) = (self.find(query)?, rawdoc! { "level": "majority" });
        // `afterClusterTime` makes a secondary wait until it has all that the primary has now. It also makes a new
        // primary wait until the last event is majority-committed, or that event's document could be read stale.
        let now = members.map(|_| self.operation_time()).transpose()?.flatten();
        if let Some(time) = now.or(self.shared.last_event.get()) {
            concern.append(cstr!("afterClusterTime"), time);
        }
        command.append(cstr!("readConcern"), concern);
        if let Query::Range { keys_only: true, .. } = query {
            let fields = self.description.shard_key.iter().filter_map(|path| path.keys().next()).chain(["_id"]);
            let projection = bson::Document::from_iter(fields.map(|field| (field.to_owned(), 1.into())));
            command.append(cstr!("projection"), RawDocumentBuf::try_from(&projection).map_err(|_| Flaw::Malformed)?);
        }
        Ok(command)
    }
}

/// Reads majority-committed documents. After a lost cursor, any query but a range may repeat some.
pub fn scan(collection: &Collection, query: &Query, each: Each) -> Result<u64> {
    let Description { is_keyed, shard_key, .. } = &collection.description;
    let is_range = matches!(query, Query::Range { .. });
    let (documents, bytes) = if is_range { collection.size()? } else { (0, 0) };
    let bytes = if matches!(query, Query::Range { keys_only: true, .. }) { documents * 200 } else { bytes };
    let batch_size = (documents > 0).then(|| (BATCH_BYTES * documents / bytes.max(1)).clamp(1, 1 << 20) as u32);
    // With a filter, the server may read much before it has a batch.
    let is_prompt = *is_keyed && !matches!(query, Query::Random(_)) && !(is_range && collection.filter.is_some());
    let timeouts = if is_prompt { 1 } else { collection.scan_timeouts()? };
    let members = collection.preferred.as_ref().filter(|_| is_range);
    let can_resume = *is_keyed && (is_range || !collection.multikey.get());

    let mut resume = Resume { query: query.clone(), delivered: HashSet::new(), sharded: !shard_key.is_empty() };
    let (mut count, mut retries) = (0, Retries::new());
    'reopen: while !matches!(&resume.query, Query::Range { min: Some(last), .. } if count > 0 && *last == max_key()) {
        if count > 0 && is_range && !is_keyed {
            let message =
                format!("the cursor was lost, and a {} cannot be resumed from there", collection.metadata.facts.kind);
            return Err(Error::outside("mongodb", message));
        }
        let (command, rest) = (collection.scan_command(&resume.query, members)?, remainder(&resume.query));
        let mut repeating = count > 0;
        for batch in collection.batches(command, batch_size, members, timeouts) {
            // Only the fetch of a batch is tried again, and never a call of `each`.
            let Some(batch) = batch.map(Some).or_else(|error| retries.wait(error).map(|()| None))? else {
                continue 'reopen;
            };
            collection.shared.pace.wait(batch.as_raw_document().as_bytes().len());
            let mut documents = Vec::new();
            for found in documents_of(&batch)? {
                let (bytes, document) = found?;
                if !(repeating && resume.is_repeat(bytes, document, &mut repeating)?) {
                    each(bytes)?;
                    progress::document();
                    count += 1;
                }
                documents.push((bytes, document));
            }
            if can_resume && resume.advance(&documents)? {
                retries = Retries::new();
            }
        }
        return Ok(count + rest.map_or(Ok(0), |rest| scan(collection, &rest, each))?);
    }
    Ok(count)
}

/// Builds the filter `{_id: {$in: ids}}`.
fn among(ids: &[Id]) -> Result<RawDocumentBuf> {
    let mut list = Vec::new();
    write_document(&mut list, |out| {
        write_key(out, tag::ARRAY, b"$in");
        write_document(out, |out| {
            ids.iter().enumerate().try_for_each(|(index, id)| {
                let id = Document::new(&id.0)?.elements().next().unwrap_or(Err(Flaw::Malformed))?;
                write_key(out, id.tag, index.to_string().as_bytes());
                out.extend(id.bytes);
                Ok::<_, Flaw>(())
            })
        })
    })?;
    Ok(rawdoc! { "_id": RawDocumentBuf::from_bytes(list).map_err(|_| Flaw::Malformed)? })
}

/// Returns a batch's documents, raw and parsed. The reply's own nesting does not count towards their depth limit.
pub(super) fn documents_of(batch: &RawBatch) -> Result<impl Iterator<Item = Result<(&[u8], Document<'_>)>>> {
    let array = Document::new(batch.doc_slices().map_err(failure)?.as_bytes())?;
    let parse = |bytes| Ok((bytes, Document::new(bytes)?));
    Ok(array.elements().map(move |element| parse(element?.bytes)))
}

/// Where a scan resumes after a lost cursor.
struct Resume {
    query: Query,
    /// Hashes of the delivered documents that have the last id. A sharded collection may have several.
    delivered: HashSet<u128>,
    sharded: bool,
}

impl Resume {
    /// Moves past a batch, and returns whether the resume point has advanced.
    fn advance(&mut self, documents: &[(&[u8], Document)]) -> Result<bool> {
        let Some((_, last)) = documents.last() else { return Ok(false) };
        match &mut self.query {
            Query::Range { min, .. } => {
                let id = Id::of(*last)?;
                let moved = min.as_ref() != Some(&id);
                if moved {
                    self.delivered.clear();
                }
                let same =
                    documents.iter().rev().take_while(|(_, document)| Id::of(*document).is_ok_and(|other| other == id));
                self.delivered.extend(same.map(|(bytes, _)| xxh3_128(bytes)));
                *min = Some(id);
                Ok(moved)
            }
            Query::Since { cursor, from, .. } => match last.find(cursor.keys()) {
                Some(Value::Date(millis)) => Ok(std::mem::replace(from, millis) < millis),
                _ => Ok(false),
            },
            _ => Ok(false),
        }
    }

    /// Whether a document from a reopened cursor was delivered before. Clears `repeating` once past the last id.
    fn is_repeat(&self, bytes: &[u8], document: Document, repeating: &mut bool) -> Result<bool> {
        *repeating = match &self.query {
            Query::Range { min: Some(last), .. } => Id::of(document)? == *last,
            _ => false,
        };
        Ok(*repeating && (!self.sharded || self.delivered.contains(&xxh3_128(bytes))))
    }
}
