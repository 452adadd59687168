//! Decides which values may leave the job: applies the masks in alluvia.toml, and withholds credentials by default.

mod json;
mod name;
mod shape;
mod walk;
mod withheld;

pub use self::json::to_bson;
pub use self::name::Sign;
pub use self::shape::has_credential;
pub use self::walk::{Masked, Masker, is_kept};
pub use self::withheld::Withheld;
use crate::base::path::{FieldPath, Segment};

/// The marker that replaces a credential.
pub const WITHHELD: &str = "[withheld]";

/// Increase this when more credentials are detected, so that the next sync scrubs the rows already loaded.
pub const DETECTION_VERSION: u32 = 1;

/// A collection's path patterns from alluvia.toml.
#[derive(Clone, Copy, Default)]
pub struct Masks<'a> {
    pub exclude: &'a [FieldPath],
    pub hash: &'a [FieldPath],
    pub include: Option<&'a [FieldPath]>,
    pub unmasked: &'a [FieldPath],
}

impl<'a> Masks<'a> {
    /// Returns the patterns under `exclude` and `hash`.
    pub fn listed(self) -> impl Iterator<Item = &'a FieldPath> {
        self.exclude.iter().chain(self.hash)
    }

    /// Returns whether a pattern under `exclude` or `hash` covers the path.
    pub fn lists(self, path: &FieldPath) -> bool {
        self.listed().any(|mask| mask.covers(path))
    }

    /// Returns whether `include` allows everything at and below the path. It always allows `_id`.
    fn includes(self, path: &FieldPath) -> bool {
        FieldPath::id().covers(path)
            || self.include.is_none_or(|include| include.iter().any(|pattern| pattern.covers(path)))
    }

    pub fn excludes(self, path: &FieldPath) -> bool {
        let includes_child = || self.include.into_iter().flatten().any(|pattern| pattern.leads_through(path));
        self.exclude.iter().any(|mask| mask.covers(path)) || !self.includes(path) && !includes_child()
    }

    pub fn hashes(self, path: &FieldPath) -> bool {
        self.hash.iter().any(|mask| mask.covers(path))
    }

    /// Returns the key in alluvia.toml that drops or hashes the path's values, if any does.
    pub fn masking_key(self, path: &FieldPath) -> Option<&'static str> {
        match () {
            _ if self.exclude.iter().any(|mask| mask.covers(path)) => Some("exclude"),
            _ if self.excludes(path) => Some("include"),
            _ => self.hashes(path).then_some("hash"),
        }
    }

    pub fn hides(self, path: &FieldPath) -> bool {
        self.masking_key(path).is_some()
    }

    /// Returns what the path's keys suggest about its values, or `None` if `unmasked` exempts it. An exemption covers
    /// nested fields only inside a credential, so that unmasking `contact` does not unmask `contact.password`.
    pub fn sign(self, path: &FieldPath) -> Option<Sign> {
        let (path, mut sign) = (path.without_elements(), Sign::Plain);
        for (depth, segment) in path.segments().iter().enumerate() {
            sign = sign.below(if let Segment::Key(key) = segment { key } else { "" });
            let may_exempt = depth + 1 == path.depth() || sign == Sign::Secret;
            if may_exempt && self.unmasked.iter().any(|pattern| pattern.matches(&path.prefix(depth + 1))) {
                return None;
            }
        }
        Some(sign)
    }

    /// Returns whether the path's values are withheld because of its name alone.
    pub fn withholds(self, path: &FieldPath) -> bool {
        self.sign(path) == Some(Sign::Secret) && !self.hides(path)
    }

    /// Returns whether a credential at the path would be withheld: the path is neither masked nor `unmasked`.
    pub fn may_withhold(self, path: &FieldPath) -> bool {
        !self.hides(path) && self.sign(path).is_some()
    }
}

#[cfg(test)]
mod tests;
