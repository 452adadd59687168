//! Checks every field of the view in each document, and notes the paths and kinds that the documents have.

mod shortcut;

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

pub(super) use self::shortcut::{Masking, Shortcut};
use super::{cell, geojson};
use crate::base::FieldPath;
use crate::base::document::{Document, Flaw, Value};
use crate::base::keys::KeyMap;
use crate::base::kind::{ColumnType, Holds, Kind, ViewType};
use crate::base::mask::Withheld;
use crate::base::path::Segment;
use crate::model::census::{Census, MAX_UNREAD, Seen};
use crate::model::config::Payload;
use crate::model::profile;
use crate::model::spec::{Reading, Table};

/// A key seen in this many objects is treated as a field name. A rarer key may be data.
const MIN_NAME_COUNT: u64 = 10;
/// An object of the view that has more new keys than this is turning into a map.
const MAX_NEW_KEYS: usize = 50;
/// No view shows a deeper path as a field.
const MAX_DEPTH: usize = 13;
const ROOT: usize = 0;

/// A set of kinds, as a bit for each.
type Kinds = u32;

fn bit(kind: Kind) -> Kinds {
    1 << kind as u32
}

fn listed(kinds: Kinds) -> BTreeSet<Kind> {
    Kind::ALL.into_iter().filter(|kind| kinds & bit(*kind) != 0).collect()
}

#[derive(Default)]
struct Node {
    path: FieldPath,
    parent: usize,
    members: KeyMap,
    element: Option<usize>,
    /// Set for a map whose values the view reads.
    values: Option<usize>,
    /// The view's fields for exactly this path, as indexes into the table's readings.
    readings: Vec<usize>,
    /// The top-level view fields that read a path below this one. An array here hides their values.
    pinned_below: Vec<usize>,
    /// The view has no field for it, or for anything below it.
    is_new: bool,
    /// Whether to record keys that the view lacks.
    takes_keys: bool,
    is_array: bool,
    /// `plain` has the kinds that always fit the view. `flagged` has those that set `Findings::is_flagged`.
    plain: Kinds,
    flagged: Kinds,

    kinds: Kinds,
    misfits: Kinds,
    count: u64,
    is_partial: bool,
    /// The last object that had this key. Of duplicate keys the first wins, as in BigQuery.
    last_object: u64,
}

impl Node {
    /// Whether the survey looks at the members of an object here.
    fn is_entered(&self) -> bool {
        self.takes_keys || !self.members.is_empty() || self.values.is_some()
    }
}

/// The result of checking one document against the view.
#[derive(Default)]
pub struct Findings<'d> {
    /// The view's fields, other than columns, that cannot show their value, as indexes into the table's readings.
    pub misfits: Vec<usize>,
    /// The columns that show a value of another type.
    pub converted: Vec<usize>,
    /// The document has a value that `Survey::flag` asked for.
    pub is_flagged: bool,
    /// The values outside arrays that the view has no field for, each with the number of its path.
    pub new_values: Vec<(usize, Value<'d>)>,
}

impl Findings<'_> {
    /// Returns a value to mix into the row's hash, so that the row is rewritten when its misfits or conversions change.
    pub fn mark(&self, table: &Table) -> u64 {
        if self.misfits.is_empty() && self.converted.is_empty() {
            return 0;
        }
        let readings = self.misfits.iter().chain(&self.converted).map(|index| &table.readings[*index]);
        let names = BTreeSet::from_iter(readings.map(|reading| &reading.name));
        names.into_iter().fold(0, |mark, name| mark ^ xxh3_64(name.as_bytes()))
    }
}

pub struct Survey {
    nodes: Vec<Node>,
    /// How many of the first nodes belong to the view. Nodes for new paths follow them.
    known: usize,
    objects: u64,
    cell: Vec<u8>,
    pub(super) withheld: Withheld,
}

impl Survey {
    pub fn new(table: &Table) -> Self {
        let root = Node { takes_keys: true, ..Node::default() };
        let mut survey =
            Self { nodes: vec![root], known: 0, objects: 0, cell: Vec::new(), withheld: Withheld::default() };
        for (index, reading) in table.readings.iter().enumerate() {
            let mut at = ROOT;
            for segment in reading.path.segments() {
                if at != ROOT && reading.is_pinned_below() {
                    survey.nodes[at].pinned_below.push(index);
                }
                at = survey.child(at, segment).unwrap_or_else(|| survey.add(at, segment.clone()));
            }
            let node = &mut survey.nodes[at];
            node.readings.push(index);
            node.takes_keys |= reading.r#type == ViewType::Struct && !profile::is_listed_map(&table.maps, &node.path);
            node.is_array |= reading.r#type == ViewType::Array;
        }
        for node in &mut survey.nodes {
            let readings = || node.readings.iter().map(|index| &table.readings[*index]);
            let is_plain =
                |kind| readings().all(|reading| reading.represents_exactly(kind) && !is_conversion(reading, kind));
            node.plain = Kind::ALL.into_iter().filter(|kind| is_plain(*kind)).map(bit).sum();
        }
        survey.known = survey.nodes.len();
        survey
    }

    /// Makes `check` flag the documents that have one of these kinds at one of these paths.
    pub fn flag(&mut self, values: &BTreeMap<FieldPath, BTreeSet<Kind>>) {
        for (path, kinds) in values {
            // If the view no longer reads the path, flag every kind at the nearest ancestor that it does read.
            let (mut at, mut kinds) = (ROOT, kinds.iter().map(|kind| bit(*kind)).sum());
            for segment in path.segments() {
                at = match self.child(at, segment) {
                    Some(child) => child,
                    None if at == ROOT || self.nodes[at].takes_keys || self.nodes[at].is_new => {
                        self.add_new(at, segment.clone(), true)
                    }
                    None => {
                        kinds = Kinds::MAX;
                        break;
                    }
                };
            }
            self.nodes[at].flagged |= kinds;
        }
    }

    fn child(&self, parent: usize, segment: &Segment) -> Option<usize> {
        match segment {
            Segment::Key(key) => self.nodes[parent].members.get(key.as_bytes()),
            Segment::Element => self.nodes[parent].element,
            Segment::Any => self.nodes[parent].values,
        }
    }

    fn add(&mut self, parent: usize, segment: Segment) -> usize {
        let (number, above) = (self.nodes.len(), &mut self.nodes[parent]);
        match &segment {
            Segment::Key(key) => above.members.insert(key.as_bytes(), number),
            Segment::Element => above.element = Some(number),
            Segment::Any => above.values = Some(number),
        }
        let path = above.path.join(segment);
        self.nodes.push(Node { path, parent, ..Node::default() });
        number
    }

    fn add_new(&mut self, parent: usize, segment: Segment, takes_keys: bool) -> usize {
        let number = self.add(parent, segment);
        let node = &mut self.nodes[number];
        (node.is_new, node.takes_keys, node.plain) = (true, takes_keys, Kinds::MAX);
        number
    }

    /// Adds a node for a path that the view lacks, unless a limit on number or depth is reached.
    fn note(&mut self, table: &Table, parent: usize, segment: Segment) -> Option<usize> {
        let has_room = self.nodes.len() - self.known < 2 * MAX_UNREAD && self.nodes[parent].path.depth() < MAX_DEPTH;
        has_room.then(|| {
            let is_record = !profile::is_listed_map(&table.maps, &self.nodes[parent].path.join(segment.clone()));
            self.add_new(parent, segment, is_record)
        })
    }

    /// Checks a masked document against the view, and records its paths and kinds.
    pub fn check<'d>(&mut self, table: &Table, document: Document<'d>) -> Result<Findings<'d>, Flaw> {
        let mut findings = Findings::default();
        self.object(table, ROOT, document, &mut findings)?;
        Ok(findings)
    }

    fn object<'d>(
        &mut self,
        table: &Table,
        at: usize,
        object: Document<'d>,
        findings: &mut Findings<'d>,
    ) -> Result<(), Flaw> {
        self.objects += 1;
        let (number, mut cursor) = (self.objects, self.nodes[at].members.cursor(object.elements()));
        while let Some((element, known)) = self.nodes[at].members.next(&mut cursor)? {
            let (key, value, node) = (element.key, element.value()?, &self.nodes[at]);
            let child = match known {
                Some(child) => Some(child),
                // A scalar `_id` is in the `_id` and `_id_type` columns.
                None if at == ROOT && key == b"_id" && !matches!(value, Value::Object(_)) => continue,
                None if node.takes_keys && !profile::is_data(key) => {
                    self.note(table, at, Segment::Key(String::from_utf8_lossy(key).into_owned()))
                }
                None => None,
            };
            let values = self.nodes[at].values;
            values.map_or(Ok(()), |values| self.value(table, values, value, findings))?;
            match child {
                Some(child) if std::mem::replace(&mut self.nodes[child].last_object, number) != number => {
                    self.value(table, child, value, findings)?;
                }
                Some(_) => {}
                None => self.nodes[at].is_partial |= values.is_none(),
            }
        }
        Ok(())
    }

    fn value<'d>(
        &mut self,
        table: &Table,
        at: usize,
        value: Value<'d>,
        findings: &mut Findings<'d>,
    ) -> Result<(), Flaw> {
        let (kind, node) = (Kind::of(value), &mut self.nodes[at]);
        (node.kinds, node.count) = (node.kinds | bit(kind), node.count + 1);
        findings.is_flagged |= node.flagged & bit(kind) != 0;
        if node.plain & bit(kind) == 0 {
            for (index, reading) in node.readings.iter().map(|index| (*index, &table.readings[*index])) {
                if !shows(reading, value, table.payload, &mut self.cell) {
                    node.misfits |= bit(kind);
                    let is_unlisted = !reading.is_column && !findings.misfits.contains(&index);
                    findings.misfits.extend(is_unlisted.then_some(index));
                } else if is_conversion(reading, kind) {
                    findings.converted.push(index);
                }
            }
        }
        let (is_new, is_array, element) = (node.is_new, node.is_array, node.element);
        match value {
            Value::Null | Value::Undefined => return Ok(()),
            Value::Array(items) => {
                findings.misfits.extend(&node.pinned_below);
                let Some(element) = element.or_else(|| is_new.then(|| self.note(table, at, Segment::Element))?) else {
                    self.nodes[at].is_partial = true;
                    return Ok(());
                };
                return items.into_iter().try_for_each(|item| self.value(table, element, item?.1, findings));
            }
            Value::Object(object) if node.is_entered() => self.object(table, at, object, findings)?,
            Value::Object(_) => node.is_partial = true,
            _ if is_new && !node.path.is_repeated() => findings.new_values.push((at, value)),
            _ => {}
        }
        // The view reads a value that is not an array as an array of one.
        element.filter(|_| is_array).map_or(Ok(()), |element| self.value(table, element, value, findings))
    }

    /// Returns the path with this number, and how often it has occurred.
    pub fn path(&self, number: usize) -> (&FieldPath, u64) {
        (&self.nodes[number].path, self.nodes[number].count)
    }

    /// Returns the paths and kinds seen so far, without the keys that may be data.
    pub fn census(&self, table: &Table) -> Census {
        let mut census = Census { is_partial: self.nodes[ROOT].is_partial, ..Census::default() };
        let mut new_keys = vec![0; self.nodes.len()];
        self.nodes.iter().filter(|node| node.is_new).for_each(|node| new_keys[node.parent] += 1);
        for node in self.nodes.iter().skip(1).filter(|node| node.count > 0) {
            let (parent, key) = (&self.nodes[node.parent], node.path.last_key());
            let is_name = |key: &str| match parent.is_new {
                true => node.count >= MIN_NAME_COUNT && node.count * 2 >= parent.count,
                false => {
                    let is_among_names = new_keys[node.parent] <= MAX_NEW_KEYS
                        && !table.stray_keys.contains(&parent.path.join(Segment::Any));
                    node.count >= MIN_NAME_COUNT || is_among_names && !profile::is_numbered(key.as_bytes())
                }
            };
            let is_reached = node.parent == ROOT || census.paths.contains_key(&parent.path);
            if node.is_new && !(is_reached && key.is_none_or(is_name)) {
                census.leave_out(&node.path);
                continue;
            }
            let read_as = Reading::describe(node.readings.iter().map(|index| &table.readings[*index]));
            let seen =
                Seen { kinds: listed(node.kinds), read_as, misfits: listed(node.misfits), is_partial: node.is_partial };
            census.paths.insert(node.path.clone(), seen);
        }
        let is_read = |path: &FieldPath| table.readings.iter().any(|reading| reading.path.starts_with(path));
        let is_field = |path: &FieldPath| census.paths.contains_key(path) || path.is_id() || is_read(path);
        census.withheld = self.withheld.named(is_field);
        census
    }
}

fn is_conversion(reading: &Reading, kind: Kind) -> bool {
    matches!(reading.r#type, ViewType::Scalar(r#type) if reading.is_column && r#type.holds(kind) == Holds::None)
}

/// Whether the field shows the value. This must agree with the SQL from each dialect's `read` module.
fn shows(reading: &Reading, value: Value, form: Payload, cell: &mut Vec<u8>) -> bool {
    let kind = Kind::of(value);
    let ViewType::Scalar(r#type) = reading.r#type else {
        return reading.represents_exactly(kind) || reading.r#type == ViewType::Geography && geojson::is_valid(value);
    };
    // The view reads an integer from its digits.
    let is_spelled_out = reading.is_column || r#type != ColumnType::Int64 || !cell::has_exponent(value);
    cell.clear();
    reading.represents_exactly(kind)
        || reading.reads(kind) && is_spelled_out && cell::put(cell, value, r#type, form).is_some()
}
