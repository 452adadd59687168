//! Masks a document for the encoder, and refuses one whose key would give away what the masks hide.

use std::cell::Cell;

use super::merge_key::dotted;
use super::{Encoder, Scratch, key};
use crate::base::document::{Document, Flaw, Value};
use crate::base::mask::{Masked, WITHHELD};
use crate::base::{Error, FieldPath, Result};

/// Whether a stored payload's values under a `hash` pattern are hashed already.
#[derive(Clone, Copy, PartialEq)]
pub enum Stored {
    Clear,
    Hashed,
    Either,
}

pub struct Remasked {
    /// The masked payload, or `None` if masking changes nothing.
    pub copy: Option<Vec<u8>>,
    /// Masking the source document instead would give a different value somewhere.
    pub is_inexact: bool,
    /// The error that a sync would raise, if the row's key contains a value that is now masked.
    pub masked_key: Option<Error>,
}

impl Encoder<'_> {
    pub(super) fn hashed(&self, value: Value) -> std::result::Result<String, Flaw> {
        self.key.as_ref().expect("an encoder that hashes has a key").hash(value)
    }

    /// Returns a masked copy of the document, or `None` if it needs no masking.
    pub(super) fn mask(&self, document: Document, scratch: &mut Scratch) -> Result<Option<Vec<u8>>> {
        let Masked { copy, withheld } =
            scratch.masker.apply(self.table.masks(), &|_, value| self.hashed(value), document)?;
        if let Some(copy) = &copy {
            self.check_key(document, Document::new(copy)?)?;
        }
        if !withheld.is_empty() {
            scratch.survey(self.table).withheld.extend(withheld);
        }
        Ok(copy)
    }

    /// Like `mask`, for a payload read from the table. `stored` says whether a path's values are hashes already.
    pub fn mask_stored(
        &self,
        payload: Document,
        stored: &dyn Fn(&FieldPath) -> Stored,
        scratch: &mut Scratch,
    ) -> Result<Remasked> {
        let is_inexact = Cell::new(false);
        let hash = |path: &FieldPath, value: Value| {
            let text = if let Value::String(text) = value { str::from_utf8(text).unwrap_or_default() } else { "" };
            let is_like_hash = text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            match stored(path) {
                Stored::Hashed if is_like_hash || text == WITHHELD => Ok(text.to_owned()),
                // Keeping what only looks like a hash could leak it, and a hash of a hash would join with nothing.
                stored if text.contains(WITHHELD) || stored == Stored::Either && is_like_hash => {
                    is_inexact.set(true);
                    Ok(WITHHELD.to_owned())
                }
                _ => {
                    // The warehouse does not keep the order of an object's keys.
                    is_inexact.update(|before| before || matches!(value, Value::Object(_)));
                    self.hashed(value)
                }
            }
        };
        let Masked { copy, withheld } = scratch.masker.apply(self.table.masks(), &hash, payload)?;
        scratch.survey(self.table).withheld.extend(withheld);
        let copy = copy.filter(|copy| *copy != payload.to_bytes());
        let masked_key =
            copy.as_deref().map(Document::new).transpose()?.and_then(|copy| self.check_key(payload, copy).err());
        Ok(Remasked { copy, is_inexact: is_inexact.get(), masked_key })
    }

    /// Refuses a masked value in the merge key, unless the key hashes it: the key is built from the unmasked document.
    fn check_key(&self, original: Document, masked: Document) -> Result<()> {
        let spelled = |document: Document, path: &FieldPath| {
            let mut text = Vec::new();
            let value = document.find(path.keys()).or_else(|| dotted(document, path));
            value.map(|value| key::put_json(&mut text, value)).transpose().map(|_| text)
        };
        let of_id = self.table.id_paths().filter(|_| !self.hashes_id).map(|path| (path, true));
        let of_shard = self.shard_key.iter().filter(|(_, hashed)| !hashed).map(|(path, _)| (path.clone(), false));
        for (path, is_id) in of_id.chain(of_shard) {
            if spelled(original, &path)? == spelled(masked, &path)? {
                continue;
            }
            let message = format!("{} holds a credential or a masked value, and is in the merge key", path.inline());
            let hashed = if is_id && !path.is_id() { format!("`_id` and {}", path.inline()) } else { path.inline() };
            let help = format!("put {hashed} under `hash`; or if it may land, list its path under `unmasked`");
            return Err(Error::refused("masked-key", message).help(help));
        }
        Ok(())
    }
}
