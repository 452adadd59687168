//! Several paths as a tree, so that one walk over a document finds them all.

use crate::base::document::{Document, Flaw, Value, is_same_key};

#[derive(Default)]
pub(super) struct Wanted {
    key: String,
    /// `here` has the columns for exactly this path, and `within` those for any path below it.
    here: Vec<usize>,
    within: Vec<usize>,
    below: Vec<Wanted>,
}

#[derive(Clone, Copy)]
pub(super) enum Found<'a> {
    Nothing,
    Value(Value<'a>),
    /// An array stands where the path needs an object.
    Blocked,
}

impl Wanted {
    pub fn insert<'k>(&mut self, mut keys: impl Iterator<Item = &'k str>, column: usize) {
        let Some(key) = keys.next() else { return self.here.push(column) };
        self.within.push(column);
        let index = self.below.iter().position(|child| child.key == key).unwrap_or_else(|| {
            self.below.push(Self { key: key.to_owned(), ..Self::default() });
            self.below.len() - 1
        });
        self.below[index].insert(keys, column);
    }

    pub fn find<'a>(
        &self,
        object: Document<'a>,
        found: &mut [Found<'a>],
        entered: &mut Vec<*const Self>,
    ) -> Result<(), Flaw> {
        let mut missing = self.below.len();
        for element in object.elements() {
            let element = element?;
            let Some(child) = self.below.iter().find(|child| is_same_key(child.key.as_bytes(), element.key)) else {
                continue;
            };
            // Of duplicate keys the first wins, as in BigQuery.
            if entered.contains(&(child as *const Self)) {
                continue;
            }
            entered.push(child);
            let value = element.value()?;
            child.here.iter().for_each(|column| found[*column] = Found::Value(value));
            match value {
                Value::Object(inner) if !child.below.is_empty() => child.find(inner, found, entered)?,
                Value::Array(_) => child.within.iter().for_each(|column| found[*column] = Found::Blocked),
                _ => {}
            }
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
        Ok(())
    }
}
