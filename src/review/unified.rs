//! The changes to unified views.

use super::change::{Change, Risk, code, listed};
use crate::config::Key;
use crate::spec::{Project, Unified, UnifiedColumn};

pub(super) fn compare(base: Option<&Project>, project: &Project) -> Vec<Change> {
    let mut changes = Vec::new();
    for new in &project.unified {
        let old = base.and_then(|base| Some((base, base.unified.iter().find(|old| old.name == new.name)?)));
        let own = match old {
            Some(old) => differences(old, (project, new)),
            None => {
                let tables = listed(new.sides.map(|place| &project.tables[place].name));
                vec![
                    Change::new("view-added", Risk::Safe, format!("A new view, over {tables}."))
                        .because(new.rule(&project.tables)),
                ]
            }
        };
        changes.extend(own.into_iter().map(|change| change.of(&new.name).at(Key::top("unified").then(&new.name))));
    }
    for old in
        base.iter().flat_map(|base| &base.unified).filter(|old| !project.unified.iter().any(|new| new.name == old.name))
    {
        let change = Change::new("view-removed", Risk::BreaksReaders, "The view is deleted.")
            .because("Queries that name it fail.");
        changes.push(change.remedy("Tell its readers before the apply.").of(&old.name).at(Key::top("unified")));
    }
    changes
}

fn differences(old: (&Project, &Unified), new: (&Project, &Unified)) -> Vec<Change> {
    let breaking = |name, summary: String| {
        Change::new(name, Risk::BreaksReaders, summary)
            .because("Queries fail, or get other values.")
            .remedy("Tell its readers before the apply.")
    };
    let sources = |(project, view): (&Project, &Unified), column: &UnifiedColumn| {
        let mut sources = [0, 1].map(|side| {
            format!(
                "{} in {}",
                column.source(side).map_or("nothing".to_owned(), code),
                code(&project.tables[view.sides[side]].name)
            )
        });
        sources.sort();
        sources.join(" and ")
    };
    let mut changes = Vec::new();
    let [before, after] = [old, new].map(|(project, view)| view.rule(&project.tables));
    changes
        .extend((before != after).then(|| breaking("view-rule-changed", after).because(format!("It was: {before}"))));
    for column in &old.1.columns {
        let name = code(&column.name);
        let change = match new.1.columns.iter().find(|own| own.name == column.name) {
            None => breaking("view-field-dropped", format!("The view's field {name} is gone.")),
            Some(now) if now.r#type != column.r#type => breaking(
                "view-field-retyped",
                format!("The view's field {name} goes from {} to {}.", code(column.r#type), code(now.r#type)),
            ),
            Some(now) if sources(new, now) != sources(old, column) => {
                breaking("view-field-redirected", format!("The view's field {name} now reads {}.", sources(new, now)))
            }
            Some(_) => continue,
        };
        changes.push(change.about(&column.name));
    }
    let added = Vec::from_iter(
        new.1
            .columns
            .iter()
            .map(|column| &column.name)
            .filter(|name| !old.1.columns.iter().any(|own| own.name == **name)),
    );
    if !added.is_empty() {
        changes.push(
            Change::new("view-fields-added", Risk::Safe, format!("The view gains {}.", listed(added)))
                .because("No table changes."),
        );
    }
    changes
}
