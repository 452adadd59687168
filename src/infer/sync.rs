//! Chooses how changes are found, and says which index would allow a cheaper way.

use super::Evidence;
use super::words::Name;
use crate::config::SyncMode;
use crate::kind::Kind;
use crate::path::FieldPath;
use crate::schema::{Reasoned, Sync};

pub(super) fn choose(evidence: Evidence) -> Reasoned<Sync> {
    let Evidence { collection, facts, profile, config } = evidence;
    if facts.catalogue.is_some() {
        return Reasoned::new(
            Sync { mode: SyncMode::Once, cursor: None },
            "A MySQL table is loaded once, from one snapshot.",
        );
    }
    let mut updates: Vec<&FieldPath> = (profile.fields.iter())
        .filter(|(path, field)| !path.is_repeated() && field.is_only(Kind::Date) && !config.is_masked(path))
        .filter_map(|(path, _)| Name::within(path, collection).is_update().then_some(path))
        .collect();
    updates.sort_by_key(|path| (!evidence.is_always_filled(path), !facts.serves_range(path), path.depth()));

    let no_watermark = match updates.first() {
        None => "No field is an update time".to_owned(),
        Some(path) if !evidence.is_always_filled(path) => format!("{} is not in every document", path.inline()),
        Some(path) if facts.serves_range(path) => {
            let reason = format!("{} is an indexed update time that every document has.", path.inline());
            return Reasoned::new(Sync { mode: SyncMode::Watermark, cursor: Some((*path).clone()) }, reason);
        }
        Some(path) if facts.indexes.is_none() => {
            format!("{} would serve as a cursor if it is indexed, which an export does not say", path.inline())
        }
        Some(path) => format!("{} would serve as a cursor with the index {}", path.inline(), path.index_spec()),
    };
    let (mode, streams) = match facts.change_streams {
        _ if !facts.kind.has_change_stream() => (SyncMode::Full, format!("A {} has no change stream", facts.kind)),
        Some(true) => (SyncMode::ChangeStream, "The server has change streams".to_owned()),
        Some(false) => (SyncMode::Full, "A standalone server has no change streams".to_owned()),
        None => (SyncMode::Full, "Files do not say whether the server has change streams".to_owned()),
    };
    Reasoned::new(Sync { mode, cursor: None }, format!("{no_watermark}. {streams}."))
}
