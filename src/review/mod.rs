//! What a change does to data, readers, cost and access: between two commits, in a Terraform plan, or in the source.

mod access;
mod change;
mod cost;
pub mod drift;
mod environments;
mod frame;
pub mod gate;
mod snowflake;
mod syncing;
mod tables;
mod unified;
mod upgrade;

pub use self::change::{Change, Risk};
pub use self::cost::{Cost, Estimate};
pub use self::frame::{Alteration, Frame};
pub use self::upgrade::Upgrade;
use crate::config::Target;
use crate::diagnostic::Warning;
use crate::quote;
use crate::spec::Project;

/// The changes from `base` to `project`, the gravest first, and what is wrong with their acknowledgements.
pub fn compare(base: Option<&Project>, upgrade: Option<&Upgrade>, project: &Project) -> (Vec<Change>, Vec<Warning>) {
    let mut changes = tables::compare(base, project);
    changes.extend(base.into_iter().flat_map(|base| environments::compare(base, project)));
    changes.extend(base.zip(upgrade).into_iter().flat_map(|(base, upgrade)| upgrade::changes(upgrade, base, project)));
    changes.extend(base.and_then(|base| snowflake::target(base, project)));
    if project.target == Target::Snowflake {
        changes = changes.into_iter().filter_map(snowflake::reworded).collect();
    }
    let mut changes = change::merged(changes);

    // One that the base has was written for an earlier change, even if that had the same id.
    let mut warnings = Vec::new();
    for own in &project.acknowledged {
        let is_old = base.is_some_and(|base| base.acknowledged.contains(own));
        let change = changes.iter_mut().find(|change| change.id == own.change && change.risk == Risk::LosesData);
        let advice = match (change, is_old) {
            (Some(change), false) => {
                change.acknowledged = Some(own.reason.to_string());
                continue;
            }
            (Some(_), true) => "was written for an earlier change; give this one a reason of its own",
            (None, true) => "can be removed once every environment has that change",
            (None, false) => "matches no change that loses data",
        };
        let message = format!("the acknowledgement of {} {advice}", quote::inline(&own.change));
        warnings.push(Warning::general("stale-acknowledgement", message));
    }
    for table in project.tables.iter().filter(|table| table.rebuild) {
        let old = base.and_then(|base| base.table(&table.name));
        if old.is_none_or(|(_, old)| !Alteration::need_rebuild(&Frame::of(old).alterations(&Frame::of(table)))) {
            let message = "`rebuild = true` holds up every apply; remove it once every environment is rebuilt";
            warnings.push(Warning::about(&table.key, "stale-rebuild", message));
        }
    }
    change::sort(&mut changes);
    (changes, warnings)
}
