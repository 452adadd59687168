//! Finds an object's keys in a map quickly, since documents mostly repeat their order of keys.

use indexmap::IndexMap;

use super::document::{Element, Elements, Flaw, PackedKey, is_same_key};

/// Maps keys to numbers. It remembers which key came after each, and tries that one before it hashes.
#[derive(Default)]
pub struct KeyMap {
    entries: IndexMap<Box<[u8]>, Entry, foldhash::fast::RandomState>,
    first: usize,
}

struct Entry {
    key: PackedKey,
    number: usize,
    next: usize,
}

/// A place in an object whose keys are being looked up.
pub struct Cursor<'a> {
    elements: Elements<'a>,
    /// The indexes of the last key that was found, and of the one that is expected next.
    last: Option<usize>,
    expected: usize,
}

impl KeyMap {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn insert(&mut self, key: &[u8], number: usize) {
        self.entries.insert(key.into(), Entry { key: PackedKey::new(key), number, next: self.entries.len() + 1 });
    }

    pub fn get(&self, key: &[u8]) -> Option<usize> {
        self.entries.get(key).map(|entry| entry.number)
    }

    #[inline(always)]
    pub fn cursor<'a>(&self, elements: Elements<'a>) -> Cursor<'a> {
        Cursor { elements, last: None, expected: self.first }
    }

    /// Returns the cursor's next element, and the number for its key.
    #[inline(always)]
    pub fn next<'a>(&mut self, cursor: &mut Cursor<'a>) -> Result<Option<(Element<'a>, Option<usize>)>, Flaw> {
        let expected = self.entries.get_index(cursor.expected);
        let key = expected.map_or(&PackedKey::NONE, |(_, entry)| &entry.key);
        let Some((element, is_expected)) = cursor.elements.next_expecting(key) else { return Ok(None) };
        let element = element?;
        let found = match expected {
            Some((name, entry)) if is_expected || is_same_key(name, element.key) => Some((cursor.expected, entry)),
            _ => self.learn(element.key, cursor.last),
        };
        let Some((index, entry)) = found else { return Ok(Some((element, None))) };
        (cursor.last, cursor.expected) = (Some(index), entry.next);
        Ok(Some((element, Some(entry.number))))
    }

    #[inline(never)]
    fn learn(&mut self, key: &[u8], last: Option<usize>) -> Option<(usize, &Entry)> {
        let index = self.entries.get_index_of(key)?;
        *last.map_or(&mut self.first, |last| &mut self.entries[last].next) = index;
        Some((index, &self.entries[index]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::document::{Document, tag, write_document, write_key};

    #[test]
    fn keys_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 0..40 {
            let key = vec![b'k'; length];
            assert!(is_same_key(&key, &key.clone()) && !is_same_key(&key, &vec![b'k'; length + 1]));
            for place in 0..length {
                let mut other = key.clone();
                other[place] = b'x';
                assert!(!is_same_key(&key, &other), "byte {place} of {length}");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn keys_are_found_in_any_order(objects in prop::collection::vec(prop::collection::vec(0..20usize, 0..12), 0..9)) {
            let (mut map, key) = (KeyMap::default(), |length| vec![b'k'; length]);
            (0..20).step_by(3).for_each(|length| map.insert(&key(length), length));
            for lengths in objects {
                let mut bytes = Vec::new();
                let fill = |out: &mut Vec<u8>| {
                    lengths.iter().for_each(|length| write_key(out, tag::NULL, &key(*length)));
                    Ok::<_, Flaw>(())
                };
                write_document(&mut bytes, fill).unwrap();
                let mut cursor = map.cursor(Document::new(&bytes).unwrap().elements());
                for length in lengths {
                    let (element, number) = map.next(&mut cursor).unwrap().unwrap();
                    prop_assert_eq!((element.key, number), (&key(length)[..], (length % 3 == 0).then_some(length)));
                }
                prop_assert!(map.next(&mut cursor).unwrap().is_none());
            }
        }
    }
}
