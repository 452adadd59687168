//! Compares one slice of the keys, and sums up what differs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Reconcile;
use super::ledger::{Finding, Kind, Ledger};
use super::lens::Place;
use super::spill::{Record, Records, Spill};
use crate::diagnostic::Result;
use crate::row::Key;
use crate::sync::{State, Tally};
use crate::{progress, quote};

const EXAMPLES: usize = 3;

/// The rows that differ in one way.
#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub kind: Kind,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub rows: u64,
    /// The first few, by key.
    pub examples: Vec<Example>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Example {
    pub id: String,
    /// The key's other columns: `_id_type`, and `_shard_key` if there is one.
    pub key: Vec<String>,
    /// The source's and the table's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<[String; 2]>,
}

impl Example {
    fn of(key: &Key) -> Self {
        let rest = key.parts().skip(1).map(|part| String::from_utf8_lossy(part).into_owned());
        Self { id: key.id().to_owned(), key: rest.collect(), values: None }
    }

    pub(super) fn to_key(&self) -> Key {
        Key::new([&self.id].into_iter().chain(&self.key).map(String::as_bytes))
    }
}

#[derive(Default)]
pub struct Groups(BTreeMap<(Kind, Option<Place>), Group>);

impl Groups {
    fn entry(&mut self, kind: Kind, place: Option<&Place>) -> &mut Group {
        self.0.entry((kind, place.cloned())).or_insert_with(|| Group {
            kind,
            place: place.cloned(),
            rows: 0,
            examples: Vec::new(),
        })
    }

    pub fn add(&mut self, other: &Group) {
        let group = self.entry(other.kind, other.place.as_ref());
        group.rows += other.rows;
        group.examples.extend(other.examples.iter().cloned());
        group.examples.sort_by_key(Example::to_key);
        group.examples.truncate(EXAMPLES);
    }

    /// By kind, and then the largest first.
    pub fn sorted(self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.0.into_values());
        groups.sort_by_key(|group| (group.kind, std::cmp::Reverse(group.rows)));
        groups
    }
}

/// A slice's checkpoint is two of these: one for the deletes that may be in flight, after one for all else.
#[derive(Default, Serialize, Deserialize)]
pub struct Compared {
    pub tally: Tally,
    pub groups: Vec<Group>,
    /// The keys that differ, in order, each with its document's version for a digest.
    pub findings: Option<Spill>,
}

impl Compared {
    pub fn in_flight(self) -> Self {
        let compared = self.tally.compared;
        Self { tally: Tally { compared, in_flight: compared, ..Tally::default() }, ..Self::default() }
    }
}

impl Reconcile<'_> {
    pub(super) fn compare(&self, slice: usize) -> Result<[Compared; 2]> {
        let bounds = &self.plan.slices;
        progress::step(&format!("{}: comparing slice {} of {}", self.link.table.name, slice + 1, bounds.len() + 1));
        let mut ledger = Ledger::for_scanned();
        for (_, spill) in self.scanned.iter().flat_map(|range| &range.spills).filter(|(own, _)| *own == slice) {
            ledger.add_scanned(self.unspill(spill)?.iter());
        }
        let limits = [(">=", bounds[..slice].last()), ("<", bounds.get(slice))];
        let limits =
            limits.into_iter().filter_map(|(operator, bound)| Some(format!("_id {operator} {}", quote::sql(bound?))));
        let state = self.pass(&mut ledger, &Vec::from_iter(limits).join(" AND "), true)?;

        // If a sync has committed meanwhile, the suspects' rows are read again too.
        let any = ledger.entries.values().any(|entry| entry.kind().is_some());
        if any && State::read(self.link.session)?.version != state.version {
            ledger
                .entries
                .values_mut()
                .filter(|entry| entry.kind().is_some())
                .for_each(|entry| entry.finding = Finding::Open);
            let filter = ledger.filter();
            self.pass(&mut ledger, &filter, false)?;
        }

        let mut vanishing = Ledger::default();
        vanishing.entries.extend(ledger.entries.extract_if(.., |_, entry| entry.finding == Finding::Vanishing));
        vanishing.entries.values_mut().for_each(|entry| entry.finding = Finding::Differs(Kind::Extra));
        Ok([self.sum_up(ledger)?, self.sum_up(vanishing)?])
    }

    fn sum_up(&self, mut ledger: Ledger) -> Result<Compared> {
        let tally = tally(&ledger);
        ledger.entries.retain(|_, entry| entry.kind().is_some());
        ledger.entries.sort_unstable_keys();
        let (mut groups, mut findings) = (Groups::default(), Records::default());
        for (key, entry) in ledger.entries {
            let kind = entry.kind().expect("the others are gone");
            let places = ledger
                .places
                .get_index(entry.places.into())
                .filter(|_| kind == Kind::Different)
                .into_iter()
                .flatten()
                .map(Some);
            for place in places.chain((kind != Kind::Different).then_some(None)) {
                let group = groups.entry(kind, place);
                group.rows += 1;
                group.examples.extend((group.examples.len() < EXAMPLES).then(|| Example::of(&key)));
            }
            findings.push(&Record { key, id: entry.id.map(|id| *id), digest: entry.version });
        }
        let findings = (!findings.0.is_empty()).then(|| self.spill(findings)).transpose()?;
        Ok(Compared { tally, groups: groups.sorted(), findings })
    }

    /// Reads the examples again for their values, which a slice's checkpoint does not hold.
    pub(super) fn add_values(&self, groups: &mut [Group], slices: &[Compared]) -> Result<()> {
        let examples = groups.iter().filter(|group| group.kind == Kind::Different).flat_map(|group| &group.examples);
        let mut wanted: BTreeMap<Key, _> = examples.map(|example| (example.to_key(), None)).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        for spill in slices.iter().filter(|slice| slice.tally.different > 0).filter_map(|slice| slice.findings.as_ref())
        {
            self.unspill(spill)?.iter().for_each(|record| _ = wanted.get_mut(&record.key).map(|id| *id = record.id));
        }
        let mut ledger = Ledger::of(wanted.into_iter());
        ledger.values = Some(Default::default());
        let filter = ledger.filter();
        self.pass(&mut ledger, &filter, false)?;
        let values = ledger.values.unwrap_or_default();
        for Group { place, examples, .. } in groups {
            for example in examples {
                let own =
                    values.get(&example.to_key()).into_iter().flatten().find(|own| Some(&own.place) == place.as_ref());
                example.values = own.and_then(|own| own.values.clone()).map(|values| values.map(shortened));
            }
        }
        Ok(())
    }
}

fn shortened(value: String) -> String {
    if value.len() <= 200 { value } else { format!("{}...", &value[..value.floor_char_boundary(200)]) }
}

pub(super) fn tally(ledger: &Ledger) -> Tally {
    let mut tally = Tally::default();
    for entry in ledger.entries.values() {
        *match entry.finding {
            Finding::Open => unreachable!("a pass decides every key"),
            Finding::Nothing => continue,
            Finding::Identical => &mut tally.identical,
            Finding::InFlight | Finding::Vanishing => &mut tally.in_flight,
            Finding::Differs(Kind::Missing) => &mut tally.missing,
            Finding::Differs(Kind::Extra) => &mut tally.extra,
            Finding::Differs(Kind::Different) => &mut tally.different,
            Finding::Differs(Kind::Duplicated) => &mut tally.duplicated,
        } += 1;
        tally.compared += 1;
    }
    tally
}
