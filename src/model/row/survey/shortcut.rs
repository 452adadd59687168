//! Does in one walk what masking, the survey, finding the columns and writing the payload do in four.
//!
//! It serves only a document that is like earlier ones: the survey knows every path, every value is of a kind that has
//! been seen there and always fits, and no mask changes anything. At anything else it gives up, and the document takes
//! the four walks. So it never changes a row or the census, which a property test and the fuzzer check.

use super::{Findings, Kinds, Node, ROOT, Survey, bit};
use crate::base::FieldPath;
use crate::base::document::{Document, Element, Flaw, Value, tag};
use crate::base::kind::Kind;
use crate::base::mask::{self, Masker, Sign};
use crate::base::path::Segment;
use crate::model::row::json::Json;
use crate::model::row::wanted::Found;
use crate::model::spec::{Content, Table};

/// While the shortcut fails, it is tried on one document in this many.
const RETRY_EVERY: u32 = 16;
/// It counts as failing once it has failed this much more often than it has succeeded.
const MAX_CREDIT: u32 = 8;

/// Whether a document has been masked.
#[derive(Clone, Copy, PartialEq)]
pub enum Masking {
    Pending,
    Done,
}

/// What the shortcut adds to a node of the survey.
struct Step {
    /// A comma, the key as JSON, and a colon.
    label: Box<[u8]>,
    sign: Option<Sign>,
    /// The kinds of which the survey would note nothing, once it has seen one.
    quiet: Kinds,
    /// The columns for exactly this path.
    columns: Vec<usize>,
}

#[derive(Default)]
pub struct Shortcut {
    /// One for each node of the survey. They are made at the first try, since a small batch would not repay them.
    steps: Vec<Step>,
    /// The survey lacks a column's path, or reads the whole document as a map.
    is_barred: bool,
    masker: Masker,
    /// The nodes outside the view that this document has, to be counted if it takes the shortcut.
    visited: Vec<usize>,
    id_sign: Option<Sign>,
    /// For each `Masking`, the documents that were offered, and the credit from recent tries.
    tries: [(u32, u32); 2],
}

/// The document needs the four walks, which also report a flaw.
struct Unusual;

impl From<Flaw> for Unusual {
    fn from(_: Flaw) -> Self {
        Self
    }
}

fn require(condition: bool) -> Result<(), Unusual> {
    if condition { Ok(()) } else { Err(Unusual) }
}

impl Shortcut {
    /// Writes the payload and finds the columns' values, or returns `None` and leaves `json` and `found` as they were.
    pub fn take<'d>(
        &mut self,
        (table, survey): (&Table, &mut Survey),
        (document, masking): (Document<'d>, Masking),
        json: &mut Json,
        found: &mut [Found<'d>],
    ) -> Option<Findings<'d>> {
        let (offered, credit) = &mut self.tries[masking as usize];
        *offered = offered.wrapping_add(1);
        if *credit == 0 && !offered.is_multiple_of(RETRY_EVERY) {
            return None;
        }
        if self.steps.len() < survey.nodes.len() {
            self.add_steps(table, survey);
        }
        let Self { steps, visited, id_sign, is_barred, tries, .. } = self;
        let (start, findings) = (json.out.len(), Findings::default());
        visited.clear();
        let mut walk = Walk { survey, steps, id_sign: *id_sign, masking, json, found, visited, findings };
        let is_taken = !*is_barred && walk.object(ROOT, document).is_ok() && !walk.json.inexact;
        let (findings, credit) = (walk.findings, &mut tries[masking as usize].1);
        if !is_taken {
            *credit = credit.saturating_sub(1);
            json.out.truncate(start);
            found.fill(Found::Nothing);
            return None;
        }
        *credit = MAX_CREDIT.min(*credit + 1);
        visited.iter().for_each(|at| survey.nodes[*at].count += 1);
        Some(findings)
    }

    #[cold]
    fn add_steps(&mut self, table: &Table, survey: &Survey) {
        let known = self.steps.len();
        for node in &survey.nodes[known..] {
            self.steps.push(Step::new(node, self.masker.sign_at(table.masks(), &node.path)));
        }
        if known == 0 {
            self.id_sign = self.masker.sign_at(table.masks(), &FieldPath::id());
            self.is_barred = self.place_columns(table, survey).is_none() || survey.nodes[ROOT].values.is_some();
        }
    }

    fn place_columns(&mut self, table: &Table, survey: &Survey) -> Option<()> {
        for (index, column) in table.columns.iter().enumerate() {
            let Content::Field { path, .. } = &column.content else { continue };
            let mut at = ROOT;
            for key in path.keys() {
                // An array on the way makes the column a misfit.
                self.steps[at].quiet &= !bit(Kind::Array);
                at = survey.child(at, &Segment::Key(key.to_owned()))?;
            }
            self.steps[at].columns.push(index);
        }
        Some(())
    }
}

impl Step {
    fn new(node: &Node, sign: Option<Sign>) -> Self {
        let label = node.path.last_key().map(|key| format!(",{}:", serde_json::Value::from(key))).unwrap_or_default();
        let mut quiet = node.plain;
        // The view would read a lone value as an array of one.
        if node.is_array {
            quiet &= bit(Kind::Array) | bit(Kind::Null);
        }
        if !node.pinned_below.is_empty() {
            quiet &= !bit(Kind::Array);
        }
        if node.values.is_some() {
            quiet &= !bit(Kind::Object);
        }
        Self { label: label.into_bytes().into(), sign, quiet, columns: Vec::new() }
    }
}

struct Walk<'w, 'j, 'd> {
    survey: &'w mut Survey,
    steps: &'w [Step],
    id_sign: Option<Sign>,
    masking: Masking,
    json: &'w mut Json<'j>,
    found: &'w mut [Found<'d>],
    visited: &'w mut Vec<usize>,
    findings: Findings<'d>,
}

impl<'d> Walk<'_, '_, 'd> {
    fn object(&mut self, at: usize, object: Document<'d>) -> Result<(), Unusual> {
        self.survey.objects += 1;
        let (number, start, mut has_id) = (self.survey.objects, self.json.out.len(), false);
        let mut cursor = self.survey.nodes[at].members.cursor(object.elements());
        while let Some((element, child)) = self.survey.nodes[at].members.next(&mut cursor)? {
            let Some(child) = child else {
                require(at == ROOT && !std::mem::replace(&mut has_id, true))?;
                self.scalar_id(element, object)?;
                continue;
            };
            let step = &self.steps[child];
            require(std::mem::replace(&mut self.survey.nodes[child].last_object, number) != number)?;
            self.json.put(&step.label);
            self.value((child, step), &element, object)?;
            for column in &step.columns {
                self.found[*column] = Found::Value(element.value()?);
            }
        }
        self.close(start, b"{}");
        Ok(())
    }

    #[inline(never)]
    fn scalar_id(&mut self, element: Element<'d>, root: Document) -> Result<(), Unusual> {
        require(element.key == b"_id" && element.tag != tag::OBJECT && self.is_kept(self.id_sign, &element, root))?;
        self.json.put(r#","_id":"#);
        Ok(self.json.element(&element)?)
    }

    #[inline(always)]
    fn is_kept(&self, sign: Option<Sign>, element: &Element, siblings: Document) -> bool {
        match (self.masking, sign) {
            (Masking::Done, _) => true,
            (Masking::Pending, Some(sign)) => mask::is_kept(sign, element, siblings),
            (Masking::Pending, None) => false,
        }
    }

    #[inline(always)]
    fn value(&mut self, (at, step): (usize, &Step), element: &Element<'d>, siblings: Document) -> Result<(), Unusual> {
        let node = &self.survey.nodes[at];
        require(bit(Kind::of_element(element)?) & step.quiet & node.kinds & !node.flagged != 0)?;
        if node.is_new {
            self.note_new(at, *element)?;
        }
        if matches!(element.tag, tag::OBJECT | tag::ARRAY) {
            return self.container((at, step), element, siblings);
        }
        require(self.is_kept(step.sign, element, siblings))?;
        Ok(self.json.element(element)?)
    }

    #[inline(never)]
    fn note_new(&mut self, at: usize, element: Element<'d>) -> Result<(), Unusual> {
        self.visited.push(at);
        let value = element.value()?;
        let is_scalar = !matches!(value, Value::Null | Value::Undefined | Value::Object(_) | Value::Array(_));
        if is_scalar && !self.survey.nodes[at].path.is_repeated() {
            self.findings.new_values.push((at, value));
        }
        Ok(())
    }

    #[inline(never)]
    fn container(
        &mut self,
        (at, step): (usize, &Step),
        element: &Element<'d>,
        siblings: Document,
    ) -> Result<(), Unusual> {
        require(self.masking == Masking::Done || step.sign.is_some())?;
        let node = &self.survey.nodes[at];
        match (element.value()?, node.element) {
            (Value::Object(object), _) if node.is_entered() => self.object(at, object),
            (Value::Array(items), Some(at)) => {
                let (step, start) = (&self.steps[at], self.json.out.len());
                for item in items.elements() {
                    self.json.put(",");
                    self.value((at, step), &item?, siblings)?;
                }
                self.close(start, b"[]");
                Ok(())
            }
            // The survey does not look inside, but the masks would.
            _ => {
                require(self.masking == Masking::Done && node.is_partial)?;
                Ok(self.json.element(element)?)
            }
        }
    }

    /// Ends what began at `start`. Its first comma becomes the opening bracket.
    #[inline(always)]
    fn close(&mut self, start: usize, [opening, closing]: &[u8; 2]) {
        match self.json.out.get_mut(start) {
            Some(comma) => *comma = *opening,
            None => self.json.out.push(*opening),
        }
        self.json.out.push(*closing);
    }
}

#[cfg(test)]
mod tests {
    use bson::{Bson, doc};
    use proptest::prelude::*;

    use super::*;
    use crate::model::config::ConfigFile;
    use crate::model::profile::{Counter, Method, Stratum};
    use crate::model::row::{Encoder, HashKey, Rows, Scratch, Tally};
    use crate::model::{Census, Facts, sample};

    fn order() -> bson::Document {
        doc! {
            "_id": 1, "status": "paid", "quantity": 2, "createdAt": bson::DateTime::from_millis(1), "note": "ring twice",
            "customer": { "email": "a@example.com", "country": "NZ", "token": "none", "password": null }, "payment": { "card": "visa" },
            "items": [{ "sku": "a", "price": 1.5, "tags": ["new"] }], "settings": [{ "name": "size", "value": 1 }],
            "livraisonEnMatinée": true,
        }
    }

    fn table(settings: &str) -> Table {
        let mut counter = Counter::default();
        (0..100).for_each(|_| counter.add(&order().to_vec().unwrap(), Stratum::Main).unwrap());
        let config = ConfigFile::parse(format!("[environments.dev]\n[collections.orders]\n{settings}")).unwrap();
        let sampled = (Facts::default(), counter.finish(Method::Whole, &[]));
        let schema = sample::schema(&config, "orders", None, sampled, &Census::default()).unwrap();
        Table::resolve(&config, "orders", &schema).unwrap()
    }

    /// Returns all that encoding the documents gives, and how many took the shortcut.
    fn encode(table: &Table, documents: &[Vec<u8>], has_shortcut: bool) -> (String, usize) {
        let encoder = Encoder::new(table, &[], Some(HashKey::new(b"key"))).unwrap();
        let (mut tally, mut scratch, mut lines, mut taken) = (Tally::new(table), Scratch::default(), Vec::new(), 0);
        for bytes in documents {
            let (mut rows, credit) = (Rows::new(table), u32::from(has_shortcut));
            scratch.shortcut.tries = [(0, credit); 2];
            let hash = encoder.encode(bytes, &mut rows, &mut tally, &mut scratch, &mut |_| unreachable!());
            taken += scratch.shortcut.tries.iter().filter(|(_, after)| *after > credit).count();
            lines.push(format!("{:?}", hash.map(|hash| (hash, rows.lines().next())).map_err(|error| error.code)));
        }
        tally.days.clear();
        let survey = scratch.survey(table);
        let counts = Vec::from_iter((survey.known..survey.nodes.len()).map(|number| survey.path(number)));
        (format!("{lines:#?}\n{tally:?}\n{counts:?}\n{:?}", survey.census(table)), taken)
    }

    /// Puts `new` in the place of the value with this number, or beside it under a key.
    fn alter(value: &mut Bson, number: &mut usize, key: Option<&str>, new: &Bson) {
        *number = number.wrapping_sub(1);
        match (*number, value, key) {
            (0, Bson::Document(members), Some(key)) => drop(members.insert(key, new)),
            (0, value, _) => *value = new.clone(),
            (_, Bson::Document(members), _) => members.iter_mut().for_each(|(_, own)| alter(own, number, key, new)),
            (_, Bson::Array(items), _) => items.iter_mut().for_each(|own| alter(own, number, key, new)),
            _ => {}
        }
    }

    /// An order with one change. An `X` in a key becomes an `s`, which can repeat a key.
    fn altered() -> impl Strategy<Value = Vec<u8>> {
        let values = bson::bson!([
            null, 7, 2.5, 1e300, "", "é\n", "2024-01-31", [], {}, [[]], ["a", 1], [{ "country": "FR" }], { "sku": "b" },
            "4111 1111 1111 1111", "4111111111111111", 4_111_111_111_111_111_i64, "https://a:b@c/", "password",
            "a1B2c3D4e5F6g7H8i9J0k1", r#"{"password": "x"}"#, { "name": "password", "value": "x" }, { "password": "x" },
            bson::Binary { subtype: 0.into(), bytes: b"https://a:b@c/".into() }
        ]);
        let keys = prop::sample::select(&["Xtatus", "Xku", "new", "_id", "https://a:b@c/"][..]);
        let changes =
            (1..24usize, prop::option::weighted(0.3, keys), prop::sample::select(values.as_array().unwrap().clone()));
        changes.prop_map(|(mut number, key, new)| {
            let mut order = Bson::from(order());
            alter(&mut order, &mut number, key, &new);
            let bytes = order.as_document().unwrap_or(&doc! {}).to_vec().unwrap();
            let is_in_key = |at: usize| bytes[at..].starts_with(b"Xtatus") || bytes[at..].starts_with(b"Xku");
            (0..bytes.len()).map(|at| if is_in_key(at) { b's' } else { bytes[at] }).collect()
        })
    }

    const SETTINGS: [&str; 5] = [
        "",
        "payload = 'canonical'\nhash = ['**.email']\nexclude = ['items.tags']",
        "include = ['status', 'customer.country', 'items']",
        "unmasked = ['note']\ncolumns = { country = 'customer.country' }",
        "exclude = ['**.new']\nmaps = ['payment']",
    ];

    #[test]
    fn a_document_like_the_one_before_takes_the_shortcut_even_if_it_is_masked_or_has_new_fields() {
        for settings in &SETTINGS[..4] {
            let mut order = order();
            order.extend(doc! { "_id": { "shop": 1, "id": 2 }, "notInTheView": [{ "a": 1 }] });
            let orders = vec![order.to_vec().unwrap(); 3];
            assert_eq!(encode(&table(settings), &orders, true).1, 2, "{settings}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(60))]

        #[test]
        fn the_shortcut_changes_no_row_and_no_census(
            settings in prop::sample::select(&SETTINGS[..]),
            others in prop::collection::vec(altered(), 30),
        ) {
            // Each comes twice, since the first may be what makes the second usual.
            let twice = others.into_iter().flat_map(|other| [other.clone(), other]);
            let documents = Vec::from_iter([order().to_vec().unwrap()].into_iter().chain(twice));
            // Documents that have a new field and lack the columns' are evidence of a rename.
            let renamed = doc! { "_id": 2, "state": "paid" }.to_vec().unwrap();
            let (table, documents) = (table(settings), [documents, vec![renamed; 3]].concat());
            prop_assert_eq!(encode(&table, &documents, true).0, encode(&table, &documents, false).0);
        }
    }
}
