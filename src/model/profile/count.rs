//! Counts raw documents into a tree of paths, in bounded memory.
//!
//! Every count is a sum, and folding an object's fields into one wildcard adds their sums. So it does not matter when
//! an object is found to be a map, and the order of the documents does not change the result, except past the limits
//! `MAX_NODES`, `MAX_TOP_LEVEL` and `FULLY_SEARCHED`.

use std::collections::BTreeMap;

use foldhash::HashSet;
use indexmap::IndexMap;

use super::newest::Newest;
use super::sketch::Sketch;
use super::{Field, Method, Month, Profile, Sample, maps};
use crate::base::document::{Document, Element, Flaw, PackedKey, Value, is_same_key, object_id_time};
use crate::base::kind::{self, Kind};
use crate::base::mask::{Masker, Masks, Withheld};
use crate::base::path::Segment;
use crate::base::{FieldPath, figure};

/// An object with more distinct keys is a map.
const MAX_KEYS: usize = 500;
/// The document itself is never a map. Past this many keys, the rarest quarter is folded.
const MAX_TOP_LEVEL: usize = 2000;
/// Past this many paths, ever smaller objects are taken for maps.
const MAX_NODES: usize = 20_000;

/// Past this many documents, only one in 17 is searched for credentials. The job searches them all.
const FULLY_SEARCHED: u64 = 10_000;

const DAY: i64 = 86_400_000;

/// Why a document was read. Only the main sample is counted into rates: the others would skew them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stratum {
    Main,
    /// One of the newest documents, which show what future inserts will look like.
    Newest,
    /// Read only to discover paths and types.
    Extra,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    key: PackedKey,
    pub kinds: [u64; Kind::ALL.len()],
    /// A bit for each kind seen in any stratum.
    seen: u32,
    newest: u64,
    text_bytes: u64,
    near_id: u64,
    months: BTreeMap<Month, u64>,
    distinct: Sketch,
    pub fields: IndexMap<Box<[u8]>, Node, foldhash::fast::RandomState>,
    /// The values under keys that are data.
    pub entries: Option<Box<Node>>,
    element: Option<Box<Node>>,
    /// Every key is data.
    folded: bool,
    /// The last object that had this key, to notice a key that is repeated.
    last_object: u64,
}

pub struct Counter {
    root: Node,
    walk: Walk,
    bytes: u64,
    newest: Newest,
    masker: Masker,
    credentials: Withheld,
}

/// The state of the walk over one document, and the limits that carry over to the next.
struct Walk {
    stratum: Stratum,
    id_time: Option<i64>,
    objects: u64,
    nodes: usize,
    max_keys: usize,
    /// `max_keys` has shrunk since it was last applied to the tree.
    shrunk: bool,
}

impl Default for Counter {
    fn default() -> Self {
        let walk =
            Walk { stratum: Stratum::Main, id_time: None, objects: 0, nodes: 0, max_keys: MAX_KEYS, shrunk: false };
        let (root, newest, masker, credentials) = Default::default();
        Self { root, walk, bytes: 0, newest, masker, credentials }
    }
}

impl Counter {
    pub fn add(&mut self, bytes: &[u8], stratum: Stratum) -> Result<(), Flaw> {
        let document = Document::new(bytes)?;
        if stratum != Stratum::Main || self.documents() < FULLY_SEARCHED || self.documents().is_multiple_of(17) {
            let unhashed = |_: &FieldPath, _: Value| unreachable!("no pattern is given");
            self.credentials.extend(self.masker.apply(Masks::default(), &unhashed, document)?.withheld);
        }
        let Self { root, walk, .. } = self;
        walk.stratum = stratum;
        let id = document.get("_id")?;
        walk.id_time = match id {
            Some(Value::ObjectId(id)) => Some(object_id_time(id)),
            _ => None,
        };
        root.tally(Kind::Object, stratum);
        walk.object(root, document, true, false)?;
        if let Some((time, id)) = walk.id_time.zip(root.fields.get_mut(&b"_id"[..])) {
            *id.months.entry(Month::of(time)).or_default() += u64::from(stratum == Stratum::Main);
        }
        if std::mem::take(&mut walk.shrunk) {
            root.children_mut().for_each(|child| child.limit_keys(walk.max_keys));
            walk.nodes = root.size();
        }
        if stratum == Stratum::Main {
            self.bytes += document.size() as u64;
            self.newest.offer(id, bytes);
        }
        Ok(())
    }

    /// Returns the number of documents in the main sample.
    pub fn documents(&self) -> u64 {
        self.root.present()
    }

    /// Ends the count. `known_maps` are folded whatever their keys look like.
    pub fn finish(mut self, method: Method, known_maps: &[FieldPath]) -> Profile {
        let documents = self.documents();
        if method == Method::Whole {
            for document in std::mem::take(&mut self.newest).take(documents) {
                self.add(&document, Stratum::Newest).expect("it was counted before");
            }
        }
        let average_bytes = figure::roughly(self.bytes / documents.max(1));
        let sample = Sample { method, documents, newest: self.root.newest, average_bytes };
        let stray = maps::stray_top_level_keys(&self.root);
        self.root
            .fold(self.walk.max_keys, |key, field| stray.contains(key) || maps::is_stray_number(key, field, documents));
        let mut finish = Finish { fields: BTreeMap::new(), known_maps, max_keys: self.walk.max_keys };
        finish.children(self.root, &FieldPath::default(), documents);
        let credentials = self.credentials.named(|path| finish.fields.contains_key(path));
        Profile { sample, fields: finish.fields, credentials }
    }
}

impl Walk {
    #[inline(always)]
    fn value(&mut self, node: &mut Node, element: &Element, repeated: bool) -> Result<(), Flaw> {
        let kind = Kind::of_element(element)?;
        node.tally(kind, self.stratum);
        // The scalar statistics only help to choose columns, and a repeated value cannot be a column.
        if repeated && !matches!(kind, Kind::Object | Kind::Array) {
            return Ok(());
        }
        match element.value()? {
            Value::Object(document) => return self.object(node, document, false, repeated),
            Value::Array(array) => return self.array(node, array),
            value => self.scalar(node, value, kind),
        }
        Ok(())
    }

    fn array(&mut self, node: &mut Node, array: Document) -> Result<(), Flaw> {
        for element in array.elements() {
            let child = node.element.get_or_insert_with(|| Box::new(self.new_node()));
            self.value(child, &element?, true)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn scalar(&self, node: &mut Node, value: Value, kind: Kind) {
        let main = self.stratum == Stratum::Main;
        let time = match (value, kind) {
            (Value::Date(millis), _) => Some(millis),
            (Value::String(text), Kind::TimeString) => kind::time_string(text).map(|micros| micros.div_euclid(1000)),
            (Value::String(text), Kind::DayString) => kind::day_string(text).map(|days| i64::from(days) * DAY),
            _ => None,
        };
        if let Some(time) = time {
            *node.months.entry(Month::of(time)).or_default() += u64::from(main);
            node.near_id += u64::from(main && self.id_time.is_some_and(|id| id.abs_diff(time) <= DAY as u64));
        }
        if main {
            node.distinct.add(value);
            if let Value::String(text) = value {
                node.text_bytes += text.len() as u64;
            }
        }
    }

    fn object(&mut self, node: &mut Node, document: Document, top_level: bool, repeated: bool) -> Result<(), Flaw> {
        self.objects += 1;
        let object = self.objects;
        // Of duplicate keys the first wins, as in BigQuery. Named fields detect a duplicate by `last_object`, and keys
        // that are data by this set.
        let mut data_keys: Option<HashSet<&[u8]>> = None;
        let mut expected = 0;
        let mut elements = document.elements();
        loop {
            // Documents mostly repeat their order of keys, so the next field is tried before the hash table.
            let next = node.fields.get_index(expected);
            let packed = next.map_or(&PackedKey::NONE, |(_, field)| &field.key);
            let Some((element, is_expected)) = elements.next_expecting(packed) else { break };
            let element @ Element { key, .. } = element?;
            let known = match next {
                Some((name, _)) if is_expected || is_same_key(name, key) => Some(expected),
                _ => node.fields.get_index_of(key),
            };
            let index = known.or_else(|| {
                let named = !node.folded && !maps::is_data(key);
                named.then(|| {
                    node.fields.insert_full(key.into(), Node { key: PackedKey::new(key), ..self.new_node() }).0
                })
            });
            if let Some(index) = index {
                expected = index + 1;
                let child = &mut node.fields[index];
                if std::mem::replace(&mut child.last_object, object) != object {
                    self.value(child, &element, repeated)?;
                }
            } else if data_keys.get_or_insert_default().insert(key) {
                let entries = node.entries.get_or_insert_with(|| Box::new(self.new_node()));
                self.value(entries, &element, true)?;
            }
            if node.fields.len() > if top_level { MAX_TOP_LEVEL } else { self.max_keys } {
                let so_far = document.into_iter().map_while(Result::ok).map(|(earlier, _)| earlier);
                if !top_level {
                    data_keys.get_or_insert_default().extend(so_far.take_while(|earlier| !std::ptr::eq(*earlier, key)));
                    data_keys.get_or_insert_default().insert(key);
                }
                self.make_room(node, top_level);
            }
        }
        Ok(())
    }

    fn make_room(&mut self, node: &mut Node, top_level: bool) {
        let before = node.size();
        if top_level {
            // The sort is stable, so the earliest of equally common keys are kept.
            let mut keys = Vec::from_iter(node.fields.iter().map(|(key, field)| (field.weight(), key.clone())));
            keys.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
            let rare = HashSet::from_iter(keys.drain(MAX_TOP_LEVEL * 3 / 4..).map(|(_, key)| key));
            node.fold(self.max_keys, |key, _| rare.contains(key) && key != b"_id");
        } else {
            node.fold_all(self.max_keys);
        }
        self.nodes = (self.nodes + node.size()).saturating_sub(before);
    }

    fn new_node(&mut self) -> Node {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            (self.max_keys, self.nodes, self.shrunk) = (self.max_keys / 2, MAX_NODES * 3 / 4, true);
        }
        Node::default()
    }
}

impl Node {
    #[inline]
    fn tally(&mut self, kind: Kind, stratum: Stratum) {
        self.seen |= 1 << kind as u32;
        match stratum {
            Stratum::Main => self.kinds[kind as usize] += 1,
            Stratum::Newest => self.newest += u64::from(kind != Kind::Null),
            Stratum::Extra => {}
        }
    }

    pub fn present(&self) -> u64 {
        self.kinds.iter().sum()
    }

    /// Returns how often the path was seen in the main sample or among the newest documents, whichever is more.
    pub fn weight(&self) -> u64 {
        self.present().max(self.newest)
    }

    fn children_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.fields.values_mut().chain(self.entries.as_deref_mut()).chain(self.element.as_deref_mut())
    }

    fn size(&self) -> usize {
        let children = self.fields.values().chain(self.entries.as_deref()).chain(self.element.as_deref());
        1 + children.map(Self::size).sum::<usize>()
    }

    fn limit_keys(&mut self, max_keys: usize) {
        if self.fields.len() > max_keys {
            self.fold_all(max_keys);
        }
        self.children_mut().for_each(|child| child.limit_keys(max_keys));
    }

    fn fold_all(&mut self, max_keys: usize) {
        self.folded = true;
        self.fold(max_keys, |_, _| true);
    }

    /// Moves the chosen fields into the wildcard.
    fn fold(&mut self, max_keys: usize, chosen: impl Fn(&[u8], &Node) -> bool) {
        for (key, field) in std::mem::take(&mut self.fields) {
            if chosen(&key, &field) {
                self.entries.get_or_insert_default().absorb(field, max_keys);
            } else {
                self.fields.insert(key, field);
            }
        }
    }

    /// Adds `other`'s counts, but only those that are kept for a repeated path.
    fn absorb(&mut self, other: Node, max_keys: usize) {
        self.kinds.iter_mut().zip(other.kinds).for_each(|(count, other)| *count += other);
        self.seen |= other.seen;
        self.newest += other.newest;
        for (key, field) in other.fields {
            self.fields.entry(key).or_default().absorb(field, max_keys);
        }
        for (child, other) in [(&mut self.entries, other.entries), (&mut self.element, other.element)] {
            if let Some(other) = other {
                child.get_or_insert_default().absorb(*other, max_keys);
            }
        }
        if self.folded || other.folded || self.fields.len() > max_keys {
            self.fold_all(max_keys);
        }
    }
}

/// Turns the tree into the stored list of paths, deciding on the way down which objects are maps.
struct Finish<'a> {
    fields: BTreeMap<FieldPath, Field>,
    known_maps: &'a [FieldPath],
    max_keys: usize,
}

impl Finish<'_> {
    fn children(&mut self, node: Node, path: &FieldPath, of: u64) {
        for (key, field) in node.fields {
            self.node(field, path.join(Segment::Key(String::from_utf8_lossy(&key).into_owned())), of);
        }
        for (segment, repeated) in [(Segment::Any, node.entries), (Segment::Element, node.element)] {
            if let Some(repeated) = repeated {
                let of = repeated.present();
                self.node(*repeated, path.join(segment), of);
            }
        }
    }

    fn node(&mut self, mut node: Node, path: FieldPath, of: u64) {
        let objects = node.kinds[Kind::Object as usize];
        node.fold(self.max_keys, |key, field| maps::is_stray_number(key, field, objects));
        if maps::is_listed_map(self.known_maps, &path) || maps::is_map(&node) {
            node.fold_all(self.max_keys);
        }
        let seen = Kind::ALL.into_iter().filter(|kind| node.seen & (1 << *kind as u32) != 0);
        let kinds = seen.map(|kind| (kind, node.kinds[kind as usize])).collect();
        let mut field = Field { of, kinds, ..Field::default() };
        if !path.is_repeated() {
            let strings: u64 = field.value_kinds().filter(|kind| kind.is_string()).map(|kind| field.count(kind)).sum();
            field.newest = node.newest;
            field.distinct = node.distinct.estimate().min(field.filled());
            field.length = figure::roughly(node.text_bytes / strings.max(1));
            field.near_id = node.near_id;
            field.months = std::mem::take(&mut node.months);
        }
        self.children(node, &path, of);
        self.fields.insert(path, field);
    }
}
