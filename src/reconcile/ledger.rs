//! Compares some keys: the table's rows stream past the source's digests, and each suspect's document is read again.
//!
//! The source was scanned before the table is read, and a suspect's document is read after. So a row that equals either
//! is right, and a document that differs between the two has changed meanwhile.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::Reconcile;
use super::flight::Reach;
use super::lens::{Difference, Place};
use super::source::Encoding;
use super::spill::Record;
use crate::config::{Deletes, History};
use crate::diagnostic::Result;
use crate::document::Document;
use crate::row::{Key, Line, Rows};
use crate::source::Id;
use crate::sync::State;
use crate::{quote, warehouse};

/// How much of the table's suspect rows is held until their documents are read.
const HELD_BYTES: usize = 16 << 20;
/// Rows that differ in ever new places, as in a map that was not known, are counted by their column from here on.
const MAX_PLACE_SETS: usize = 2000;

/// The last sync may not have seen the document as it is.
const UNSEEN: u64 = u64::MAX;
/// An earlier pass has dealt with it.
const DECIDED: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Missing,
    Extra,
    Duplicated,
    Different,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// The next pass looks at it.
    Open,
    /// Neither side has it, or the table keeps it on purpose.
    Nothing,
    Identical,
    InFlight,
    /// A delete that is in flight, unless the whole table has too many.
    Vanishing,
    Differs(Kind),
}

pub struct Entry {
    pub id: Option<Box<Id>>,
    /// The document's digest when the source was scanned, if it was there.
    scanned: Option<u64>,
    /// Its version when it was read again, 0 if it was not there, or `UNSEEN`.
    pub version: u64,
    /// An index into the ledger's `places`.
    pub places: u16,
    /// How many rows the table has for it, up to two, or `DECIDED`.
    rows: u8,
    is_live: bool,
    reach: Reach,
    pub finding: Finding,
}

impl Entry {
    fn new(id: Option<Id>, scanned: Option<u64>) -> Self {
        Self {
            id: id.map(Box::new),
            scanned,
            version: 0,
            places: 0,
            rows: 0,
            is_live: false,
            reach: Reach::No,
            finding: Finding::Open,
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        if let Finding::Differs(kind) = self.finding { Some(kind) } else { None }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub entries: IndexMap<Key, Entry, foldhash::fast::RandomState>,
    /// Each combination of places that rows differ in.
    pub places: IndexSet<Vec<Place>>,
    /// The entries come from the scan, and are all that it found where the pass reads.
    is_scanned: bool,
    /// If set, it is given each differing row's values.
    pub values: Option<HashMap<Key, Vec<Difference>>>,
}

impl Ledger {
    pub fn add_scanned(&mut self, records: impl Iterator<Item = Record>) {
        self.entries.extend(records.map(|Record { key, id, digest }| (key, Entry::new(id, Some(digest)))));
    }

    pub fn for_scanned() -> Self {
        Self { is_scanned: true, ..Self::default() }
    }

    /// A ledger that reads these keys on both sides.
    pub fn of(keys: impl Iterator<Item = (Key, Option<Id>)>) -> Self {
        Self { entries: keys.map(|(key, id)| (key, Entry::new(id, None))).collect(), ..Self::default() }
    }

    /// A filter that keeps the rows of the open keys, and perhaps others.
    pub fn filter(&self) -> String {
        let ids = || self.entries.iter().filter(|(_, entry)| entry.finding == Finding::Open).map(|(key, _)| key.id());
        // A filter may have 1 MB.
        if ids().map(|id| id.len() + 4).sum::<usize>() <= 100_000 {
            return format!("_id IN ({})", Vec::from_iter(ids().map(quote::sql)).join(", "));
        }
        let [least, most] = [ids().min(), ids().max()].map(|id| quote::sql(id.unwrap_or_default()));
        format!("_id BETWEEN {least} AND {most}")
    }

    fn intern(&mut self, differences: &[Difference]) -> u16 {
        let mut places: Vec<Place> = differences.iter().map(|difference| difference.place.clone()).collect();
        for coarsening in [false, true] {
            places.iter_mut().filter(|_| coarsening).for_each(|place| place.path = None);
            places.sort();
            places.dedup();
            if self.places.len() < MAX_PLACE_SETS || self.places.contains(&places) {
                break;
            }
        }
        places.truncate(if self.places.len() < u16::MAX.into() { usize::MAX } else { 0 });
        self.places.insert_full(places).0 as u16
    }
}

/// Suspects by their place in the ledger, each with its live row if it has one.
type Held = HashMap<usize, Option<Vec<Option<Vec<u8>>>>>;

impl Reconcile<'_> {
    /// Decides every open key. With `admit`, so are all other keys that `filter` keeps. Returns the state that held
    /// when the table was read.
    pub(super) fn pass(&self, ledger: &mut Ledger, filter: &str, admit: bool) -> Result<State> {
        let is_open = |place: &usize| ledger.entries[*place].finding == Finding::Open;
        let open: Vec<u32> = (0..ledger.entries.len()).filter(is_open).map(|place| place as u32).collect();
        let (known, mut sessions) = (ledger.entries.len(), 1..3);
        loop {
            ledger.entries.truncate(known);
            for entry in open.iter().map(|place| *place as usize) {
                let entry = &mut ledger.entries[entry];
                (entry.rows, entry.is_live, entry.reach, entry.finding) = (0, false, Reach::No, Finding::Open);
            }
            match self.read(ledger, filter, admit) {
                Err(error) if error.code == warehouse::EXPIRED && sessions.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    fn read(&self, ledger: &mut Ledger, filter: &str, admit: bool) -> Result<State> {
        let (lens, state) = (&self.lens, State::read(self.link.session)?);
        let (mut held, mut held_bytes) = (Held::new(), 0);
        let digested =
            |rows: Rows| (Vec::from_iter(rows.lines().map(|line| (lens.key(&line), lens.digest(&line)))), rows);
        let current = self.link.table.has_versions().then_some("_valid_to IS NULL");
        let filter = &Vec::from_iter([filter].into_iter().filter(|own| !own.is_empty()).chain(current)).join(" AND ");
        self.reader()?.read(&lens.selected(), filter, digested, &mut |(digests, rows): (Vec<_>, Rows)| {
            for (line, (key, digest)) in rows.lines().zip(digests) {
                let (place, entry) = match ledger.entries.entry(key) {
                    indexmap::map::Entry::Vacant(_) if !admit => continue,
                    slot => (slot.index(), slot.or_insert_with(|| Entry::new(None, None))),
                };
                if entry.rows == DECIDED {
                    continue;
                }
                entry.rows = (entry.rows + 1).min(2);
                if entry.rows > 1 || !lens.is_live(&line) {
                    continue;
                }
                entry.is_live = true;
                if entry.scanned == Some(digest) {
                    entry.finding = Finding::Identical;
                } else {
                    held_bytes += line.iter().map(|cell| 32 + cell.map_or(0, <[u8]>::len)).sum::<usize>();
                    held.insert(place, Some(line.iter().map(|cell| cell.map(<[u8]>::to_vec)).collect()));
                }
            }
            if held_bytes >= HELD_BYTES {
                held_bytes = 0;
                self.judge(ledger, std::mem::take(&mut held), &state)?;
            }
            Ok(())
        })?;
        self.judge(ledger, held, &state)?;

        // What is left has no live row, or several rows. A row that is deleted, and was not in the scan, is right.
        let mut left = Vec::new();
        for (place, entry) in ledger.entries.values_mut().enumerate() {
            if entry.rows == 1 && !entry.is_live && entry.scanned.is_none() && ledger.is_scanned {
                entry.finding = Finding::Nothing;
            } else if entry.finding == Finding::Open || entry.rows == 2 {
                left.push(place);
            }
        }
        for some in left.chunks(20_000) {
            self.judge(ledger, some.iter().map(|place| (*place, None)).collect(), &state)?;
        }
        self.excuse(ledger, &state)?;
        ledger.entries.values_mut().for_each(|entry| (entry.rows, entry.reach) = (DECIDED, Reach::No));
        Ok(state)
    }

    /// Reads the suspects' documents again, and decides them.
    fn judge(&self, ledger: &mut Ledger, mut held: Held, state: &State) -> Result<()> {
        if held.is_empty() {
            return Ok(());
        }
        let id = |place: &usize| {
            ledger.entries.get_index(*place).and_then(|(key, entry)| self.id_for(key, entry.id.as_deref()))
        };
        let (ids, mut encoding): (Vec<Id>, _) = (held.keys().filter_map(id).collect(), Encoding::new(self.link));
        self.look_up(ids, &mut |key, document| {
            if let Some((place, row)) = ledger.entries.get_index_of(&key).and_then(|place| held.remove_entry(&place)) {
                let found = (&encoding.line(document)?[..], Document::new(document)?);
                self.decide(ledger, place, Some(found), row, state);
            }
            Ok(())
        })?;
        held.into_iter().for_each(|(place, row)| self.decide(ledger, place, None, row, state));
        Ok(())
    }

    fn decide(
        &self,
        ledger: &mut Ledger,
        place: usize,
        source: Option<(&Line, Document)>,
        row: Option<Vec<Option<Vec<u8>>>>,
        state: &State,
    ) {
        let lens = &self.lens;
        let row: Option<Vec<Option<&[u8]>>> = row.as_ref().map(|row| row.iter().map(Option::as_deref).collect());
        let (line, row) = (source.map(|(line, _)| line), row.as_deref());
        let differences =
            line.zip(row).map(|(line, row)| lens.differences([line, row], ledger.values.is_some())).unwrap_or_default();
        let places = ledger.intern(&differences);
        let (key, entry) = ledger.entries.get_index_mut(place).expect("it is the ledger's");

        let has_changed = ledger.is_scanned && entry.scanned != line.map(|line| lens.digest(line));
        // A document that cannot be asked for may have been inserted, and synced, since the scan.
        let is_new =
            |row| self.id_for(key, entry.id.as_deref()).is_none() && lens.loaded_at(row) >= Some(self.plan.started);
        entry.finding = match (line, row) {
            _ if entry.rows > 1 => Finding::Differs(Kind::Duplicated),
            (None, None) => Finding::Nothing,
            (None, Some(_)) if self.link.table.deletes == Deletes::Ignore => Finding::Nothing,
            (Some(_), Some(_)) if differences.is_empty() => Finding::Identical,
            _ if has_changed => Finding::InFlight,
            (None, Some(row)) if is_new(row) => Finding::InFlight,
            (None, Some(_)) => Finding::Differs(Kind::Extra),
            (Some(_), None) => Finding::Differs(Kind::Missing),
            (Some(_), Some(_)) => Finding::Differs(Kind::Different),
        };
        (entry.places, entry.version) = (places, line.map_or(0, |line| lens.version(line)));
        let is_loaded =
            row.is_some_and(|row| lens.version(row) == entry.version || self.link.table.history == History::Append);
        entry.reach =
            if is_loaded { Reach::No } else { self.claim(&state.position, source.map(|(_, document)| document)) };
        ledger
            .values
            .iter_mut()
            .zip([differences])
            .for_each(|(values, differences)| _ = values.insert(key.clone(), differences));
    }

    /// Turns the differences that the next sync will put right into ones in flight.
    fn excuse(&self, ledger: &mut Ledger, state: &State) -> Result<()> {
        let is_candidate = |entry: &Entry| entry.kind().is_some() && entry.reach != Reach::No;
        if !ledger.entries.values().any(is_candidate) {
            return Ok(());
        }
        let pending = self.pending(&state.position)?;
        for (key, entry) in ledger.entries.iter_mut().filter(|(_, entry)| is_candidate(entry)) {
            match (pending.reach(key, entry.reach), entry.kind()) {
                (Reach::No, _) => {}
                (Reach::Along, Some(Kind::Missing)) if state.shortfall() > 0 => entry.version = UNSEEN,
                (_, Some(Kind::Extra)) => (entry.finding, entry.version) = (Finding::Vanishing, UNSEEN),
                (_, Some(Kind::Duplicated)) => entry.version = UNSEEN,
                _ => entry.finding = Finding::InFlight,
            }
        }
        Ok(())
    }
}
