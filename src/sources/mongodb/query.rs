//! Asks the server about a query without reading its documents: its plan, its count, and where to split it.

use bson::raw::cstr;
use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc, rawdoc};
use mongodb::action::Action;

use super::collection::Collection;
use super::failure::failure;
use super::sampling::{TIME_LIMIT, most_draws};
use super::scan::{documents_of, max_key, remainder};
use super::server::ask_within;
use crate::base::document::{self, Flaw, Value};
use crate::base::{Error, FieldPath, Result, quote};
use crate::engine::source::{CursorIndex, Id, Query, Source, Watermarks};
use crate::platform::retry::retry_transient;
use crate::sources::metadata::RangedIndex;

/// Ids drawn for each range. More make the ranges more even.
const DRAWS_PER_RANGE: u64 = 20;
/// Drawn ranges differ by a fifth, which only many of them even out among tasks. So a few are cut exactly, if the index
/// is short enough to walk.
const FEW_RANGES: usize = 32;
const MAX_WALKED: u64 = 20_000_000;

impl Collection {
    pub(super) fn cursor_index(&self, cursor: &FieldPath) -> Option<&RangedIndex> {
        self.metadata.ranged.iter().filter(|index| index.first_key == *cursor).min_by_key(|index| index.sparse)
    }

    /// Says how to get an index that serves a range on the cursor.
    pub(super) fn index_advice(&self, cursor: &FieldPath) -> String {
        let collection = format!("db.getCollection({})", quote::string(&self.name));
        if let Some(hidden) = self.metadata.hidden.iter().find(|index| index.first_key == *cursor && !index.sparse) {
            return format!("one is hidden: {collection}.unhideIndex({})", quote::string(&hidden.name));
        }
        // A partial or a sparse index on the same key may have the default name.
        let is_taken = self.metadata.index_names.contains(&format!("{}_1", cursor.to_dotted()));
        let name = quote::string(&format!("{}_all", cursor.to_dotted()));
        let options = if is_taken { format!(", {{name: {name}}}") } else { String::new() };
        format!("create it: {collection}.createIndex({}{options})", cursor.index_spec())
    }

    fn explain(&self, find: &RawDocumentBuf, verbosity: &str) -> Result<RawDocumentBuf> {
        let command = rawdoc! { "explain": find.clone(), "verbosity": verbosity };
        let timeouts = self.scan_timeouts()?;
        retry_transient(|| {
            let (action, criteria) =
                (self.database.run_raw_command(command.clone()), self.database.selection_criteria());
            let action = action.optional(criteria.cloned(), |action, criteria| action.selection_criteria(criteria));
            ask_within(timeouts, async { action.as_raw().await.map_err(failure) })
        })
    }

    /// Counts the majority-committed documents, as `scan` sees them. Unlike `count`, it transfers every key.
    pub(super) fn count_committed(&self, query: &Query) -> Result<u64> {
        let (mut find, timeouts) = (self.find(query)?, self.scan_timeouts()?);
        find.append(cstr!("projection"), index_key(query)?);
        find.append(cstr!("readConcern"), rawdoc! { "level": "majority" });
        let count = retry_transient(|| {
            self.batches(find.clone(), None, None, timeouts)
                .map(|batch| Ok(documents_of(&batch?)?.count() as u64))
                .sum::<Result<u64>>()
        })?;
        Ok(count + remainder(query).map_or(Ok(0), |remainder| self.count_committed(&remainder))?)
    }

    /// Whether two documents share an `_id`. This scans everything, so use it only where `_id` has no unique index.
    pub fn repeats_an_id(&self) -> Result<bool> {
        let pipeline = vec![
            doc! { "$group": { "_id": "$_id", "n": { "$sum": 1 } } },
            doc! { "$match": { "n": { "$gt": 1 } } },
            doc! { "$limit": 1 },
        ];
        self.finds_any(&doc! { "aggregate": &self.name, "pipeline": pipeline, "cursor": {}, "allowDiskUse": true })
    }

    pub fn finds_any(&self, command: &Document) -> Result<bool> {
        Ok(!self.map_results(command, |_| Ok(()))?.is_empty())
    }

    /// Returns the least id and the greatest. The index sorts by type first, so they differ in type if any two ids do.
    pub fn outer_ids(&self) -> Result<Vec<Id>> {
        let mut ids = Vec::new();
        for direction in [1, -1] {
            let find =
                doc! { "find": &self.name, "sort": { "_id": direction }, "projection": { "_id": 1 }, "limit": 1 };
            ids.extend(self.map_results(&find, Id::of)?);
        }
        Ok(ids)
    }

    /// Returns ids that cut the collection into about `ranges` even ranges, in the index's order.
    pub fn bounds(&self, ranges: usize) -> Result<Vec<Id>> {
        let (documents, draws) = (self.size()?.0, ranges as u64 * DRAWS_PER_RANGE);
        let is_exact = ranges <= FEW_RANGES && documents <= MAX_WALKED;
        let mut ids = match !is_exact && draws <= most_draws(documents) {
            true => self.draw_bounds(ranges, draws as i64)?,
            false => self.walk_to_bounds(ranges, documents.div_ceil(ranges as u64).max(1))?,
        };
        ids.retain(|id| *id != max_key());
        // Shards may have an id more than once.
        ids.dedup();
        Ok(ids)
    }

    /// Takes every id that is `step` after the one before. It reads the index once, and no document.
    fn walk_to_bounds(&self, ranges: usize, step: u64) -> Result<Vec<Id>> {
        let mut ids: Vec<Id> = Vec::new();
        while ids.len() + 1 < ranges && ids.last() != Some(&max_key()) {
            let rest = Query::Range { min: ids.last().cloned(), max: None, keys_only: true };
            let mut find = self.find_unfiltered(&rest)?;
            find.append(cstr!("projection"), index_key(&rest)?);
            find.append(cstr!("skip"), step as i64);
            find.append(cstr!("limit"), 1);
            let Some(id) = self.map_raw_results(find, Id::of)?.pop() else { break };
            ids.push(id);
        }
        Ok(ids)
    }

    fn draw_bounds(&self, ranges: usize, size: i64) -> Result<Vec<Id>> {
        let pipeline = vec![
            doc! { "$sample": { "size": size } },
            doc! { "$project": { "_id": 1 } },
            doc! { "$group": { "_id": "$_id" } },
            doc! { "$sort": { "_id": 1 } },
        ];
        let limit = TIME_LIMIT.as_millis() as i64;
        let aggregate = doc! { "aggregate": &self.name, "pipeline": pipeline, "cursor": {}, "allowDiskUse": true, "maxTimeMS": limit };
        let ids = self.map_results(&aggregate, Id::of)?;
        let mut cuts: Vec<usize> = (1..ranges).map(|cut| cut * ids.len() / ranges).filter(|index| *index > 0).collect();
        cuts.dedup();
        Ok(cuts.into_iter().map(|index| ids[index].clone()).collect())
    }

    /// Runs a command whose whole result fits in memory, and converts each document.
    fn map_results<T>(&self, command: &Document, convert: impl Fn(document::Document) -> Result<T>) -> Result<Vec<T>> {
        self.map_raw_results(RawDocumentBuf::try_from(command).map_err(|_| Flaw::Malformed)?, convert)
    }

    fn map_raw_results<T>(
        &self,
        command: RawDocumentBuf,
        convert: impl Fn(document::Document) -> Result<T>,
    ) -> Result<Vec<T>> {
        let timeouts = self.scan_timeouts()?;
        let batches: Vec<_> = retry_transient(|| self.batches(command.clone(), None, None, timeouts).collect())?;
        let documents = batches.iter().map(documents_of).collect::<Result<Vec<_>>>()?;
        documents.into_iter().flatten().map(|found| convert(found?.1)).collect()
    }
}

impl Watermarks for Collection {
    /// Refuses a watermark unless the server plans to read it from an index, with a bound and in order.
    fn check_index(&self, cursor: &FieldPath) -> Result<()> {
        let explained = self.explain(&self.find(&Query::since(cursor, Some(0)))?, "queryPlanner")?;
        let (explained, mut stages) = (Document::try_from(explained).map_err(|_| Flaw::Malformed)?, Vec::new());
        winning_stages(&explained.into(), false, &mut stages);
        let is = |stage: &Document, name: &str| stage.get_str("stage").is_ok_and(|stage| stage == name);
        // An index serves the range only if the cursor is its first key.
        let bounded = |stage: &Document| {
            let first = stage.get_document("indexBounds").ok().and_then(|bounds| bounds.values().next()?.as_array());
            first.is_some_and(|ranges| {
                ranges.iter().all(|range| range.as_str().is_some_and(|range| range.contains("Date")))
            })
        };
        let scans: Vec<&Document> =
            stages.iter().filter(|stage| is(stage, "IXSCAN") || is(stage, "COLLSCAN")).collect();
        let is_multikey = scans.iter().any(|scan| scan.get_bool("isMultiKey").unwrap_or(false));
        let sorts = stages.iter().any(|stage| is(stage, "SORT"));
        if is_multikey && sorts && !self.multikey.replace(true) {
            return self.check_index(cursor);
        }
        if !scans.is_empty() && scans.into_iter().all(bounded) && !sorts {
            return Ok(());
        }
        let message =
            format!("no index serves a range on {}, so every run would scan the whole collection", cursor.inline());
        let help = if self.description.is_keyed {
            self.index_advice(cursor)
        } else {
            let kind = self.metadata.facts.kind;
            format!(
                "a watermark on a {kind} needs a plan that reads a plain index in order; else use `sync = \"full\"`"
            )
        };
        Err(Error::refused("no-index", message).help(help))
    }

    /// Counts from the index alone where there is one. The count includes writes that are not majority-committed.
    fn count(&self, query: &Query) -> Result<u64> {
        let mut find = self.find(query)?;
        let number = |value: Option<Value>| match value {
            Some(Value::Int32(n)) => Ok(n as u64),
            Some(Value::Int64(n)) => Ok(n as u64),
            _ => Err(Error::outside("mongodb", "the server did not give a count")),
        };
        let count = |command: Document| {
            let reply = self.command(self.scan_timeouts()?, &command)?;
            number(document::Document::new(&reply.to_vec().map_err(|_| Flaw::Malformed)?)?.get("n")?)
        };
        if !self.description.is_keyed {
            let filter =
                find.get_document("filter").ok().and_then(|filter| Document::try_from(filter).ok()).unwrap_or_default();
            return count(doc! { "count": &self.name, "query": filter });
        }
        // In a clustered collection, MongoDB 8.3 takes `$gte: MinKey` to match only MinKey.
        if let Some(ids) = id_filter(query).filter(|_| self.filter.is_none() && !self.metadata.is_clustered) {
            return count(doc! { "count": &self.name, "query": { "_id": ids }, "hint": { "_id": 1 } });
        }
        // The `count` command takes no `min` or `max`, but `explain` reports how many documents a `find` returns.
        find.append(cstr!("projection"), index_key(query)?);
        let explained = self.explain(&find, "executionStats")?;
        let returned = document::Document::new(explained.as_bytes())?.find(["executionStats", "nReturned"].into_iter());
        Ok(number(returned)? + remainder(query).map_or(Ok(0), |remainder| self.count(&remainder))?)
    }

    fn latest(&self, cursor: &FieldPath, millis: i64) -> Result<Option<i64>> {
        let path = cursor.to_dotted();
        let filter = doc! { &path: { "$lte": bson::DateTime::from_millis(millis) } };
        let mut find = doc! { "find": &self.name, "filter": filter, "sort": { &path: -1 }, "projection": { "_id": 0, &path: 1 }, "limit": 1 };
        find.extend(self.cursor_index(cursor).map(|index| ("hint".to_owned(), index.name.clone().into())));
        let date_of = |document: document::Document| match document.find(cursor.keys()) {
            Some(Value::Date(millis)) => Ok(Some(millis)),
            _ => Ok(None),
        };
        Ok(self.map_results(&find, date_of)?.pop().flatten())
    }

    fn index(&self, cursor: &FieldPath) -> CursorIndex {
        CursorIndex {
            is_sparse: self.cursor_index(cursor).is_some_and(|index| index.sparse),
            is_ordered: !self.multikey.get(),
        }
    }
}

/// Returns a filter for exactly the ids of a range, if there is one. The server counts by it in half the time.
fn id_filter(query: &Query) -> Option<Document> {
    let object_id = |id: &Id| RawDocument::from_bytes(&id.0).ok()?.get_object_id("_id").ok();
    match query {
        Query::Range { min: None, max: None, .. } => Some(doc! { "$gte": Bson::MinKey }),
        Query::Range { min: Some(min), max: Some(max), .. } => {
            Some(doc! { "$gte": object_id(min)?, "$lt": object_id(max)? })
        }
        _ => None,
    }
}

/// Returns a projection that the query's index covers.
fn index_key(query: &Query) -> Result<RawDocumentBuf> {
    let mut projection = doc! { "_id": 0 };
    projection.insert(if let Query::Since { cursor, .. } = query { cursor.to_dotted() } else { "_id".to_owned() }, 1);
    Ok(RawDocumentBuf::try_from(&projection).map_err(|_| Flaw::Malformed)?)
}

/// Collects the stages of every winning plan. There is one for each shard, and a view's is nested in its pipeline.
fn winning_stages(explained: &Bson, winning: bool, stages: &mut Vec<Document>) {
    match explained {
        Bson::Array(items) => items.iter().for_each(|item| winning_stages(item, winning, stages)),
        Bson::Document(document) => {
            stages.extend((winning && document.contains_key("stage")).then(|| document.clone()));
            for (key, value) in document.iter().filter(|(key, _)| *key != "rejectedPlans") {
                winning_stages(value, winning || key == "winningPlan", stages);
            }
        }
        _ => {}
    }
}
