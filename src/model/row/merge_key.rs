//! Makes a document's merge key: its `_id`, its tenant and its shard key, hashed where they are masked.

use super::{Encoder, HashKey, Key, Scratch, key};
use crate::base::document::{Document, Value};
use crate::base::{Error, FieldPath, Result, tenant};
use crate::model::spec::Content;

impl Encoder<'_> {
    /// Describes what the merge key is made of. Rows keyed in one form do not match rows keyed in another.
    pub fn key_form(&self) -> String {
        let part = |path: &FieldPath, masked| if masked { format!("hash({path})") } else { path.to_string() };
        let shard_key = self.shard_key.iter().map(|(path, masked)| part(path, *masked));
        let columns = self.table.declared_key().map(|key| format!("which is ({})", key.join(", ")));
        let id = part(&FieldPath::id(), self.hashes_id);
        let database = self.has_tenants.then(|| "_database".to_owned());
        Vec::from_iter([id].into_iter().chain(database).chain(shard_key).chain(columns)).join(", ")
    }

    pub fn hash_key(&self) -> Option<&HashKey> {
        self.key.as_ref().filter(|_| !self.table.hash.is_empty() || self.sealing_key().is_some())
    }

    /// Returns the key to encrypt stored ids with, if part of the merge key is hashed.
    pub fn sealing_key(&self) -> Option<&HashKey> {
        self.key.as_ref().filter(|_| self.hashes_id || self.shard_key.iter().any(|(_, masked)| *masked))
    }

    /// Returns a document's merge key. `in_event` is for a change event's `documentKey`, whose paths are dotted names.
    pub fn key(&self, document: Document, in_event: bool) -> Result<Key> {
        let (database, document) = self.untag(document);
        let (id, mut id_type, mut key) = (id_of(document)?, "", Vec::new());
        // A deleted document's key is staged too, so refuse one that holds a masked value.
        if in_event && !(matches!(id, Value::ObjectId(_)) && self.shard_key.is_empty()) {
            self.mask(document, &mut Scratch::default())?;
        }
        let lookup = |path: &FieldPath| if in_event { dotted(document, path) } else { document.find(path.keys()) };
        for column in self.table.merge_key() {
            self.put_key(&mut key, &column.content, (id, &mut id_type, database), &lookup)?;
            key.push(Key::END);
        }
        Ok(Key(key.into()))
    }

    /// Returns the document `{_id: value}` for a key, unless the id is hashed or cannot be parsed back.
    pub fn id_of_key(&self, key: &Key) -> Option<Vec<u8>> {
        let id = key.to_id().filter(|_| !self.hashes_id)?;
        Some(self.database_of(key).map_or(id.clone(), |database| tenant::tag(database, &id)))
    }

    /// Whether `id_of_key` gives an id for a key that this encoder has made.
    pub fn has_id(&self, key: &Key) -> bool {
        !self.hashes_id && key.has_id()
    }

    /// Returns the tenant's database, which follows `_id` and `_id_type` in the key.
    pub fn database_of<'k>(&self, key: &'k Key) -> Option<&'k str> {
        str::from_utf8(key.parts().nth(2).filter(|_| self.has_tenants)?).ok()
    }

    /// Appends a column of the merge key, and returns whether `content` is one. `_id` comes first, and sets the type.
    pub(super) fn put_key<'a>(
        &self,
        out: &mut Vec<u8>,
        content: &Content,
        (id, id_type, database): (Value, &mut &'static str, Option<&str>),
        lookup: &dyn Fn(&FieldPath) -> Option<Value<'a>>,
    ) -> Result<bool> {
        match content {
            Content::Id if self.hashes_id => {
                *id_type = key::put_text(&mut Vec::new(), id)?;
                out.extend(self.hashed(id)?.as_bytes());
            }
            Content::Id => *id_type = key::put_text(out, id)?,
            Content::IdType => out.extend(id_type.as_bytes()),
            Content::Database => out.extend(database.expect("a tenant's documents are tagged").as_bytes()),
            Content::ShardKey { .. } => {
                out.push(b'[');
                for (index, (path, masked)) in self.shard_key.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    // A shard key that is missing is null.
                    let value = lookup(path).unwrap_or(Value::Null);
                    let hashed = masked.then(|| self.hashed(value)).transpose()?;
                    key::put_json(out, hashed.as_ref().map_or(value, |hash| Value::String(hash.as_bytes())))?;
                }
                out.push(b']');
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

pub(super) fn id_of(document: Document<'_>) -> Result<Value<'_>> {
    document.get("_id")?.ok_or_else(|| {
        Error::refused("missing-id", "a document has no `_id`, which is the merge key")
            .help("let the view or the export keep `_id`")
    })
}

pub(super) fn dotted<'a>(key: Document<'a>, path: &FieldPath) -> Option<Value<'a>> {
    key.get(&path.to_dotted()).ok()?
}
