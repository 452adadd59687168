//! The order that `references` declares: dimensions before the facts that refer to them.

use super::Table;
use crate::config::{ConfigFile, Key};
use crate::diagnostic::{self, Error, Result};
use crate::quote;

/// Gives each table its references, and returns the tables' places in an order in which each follows those.
pub(super) fn resolve(file: &ConfigFile, tables: &mut [Table]) -> Result<Vec<usize>> {
    let mut edges = Vec::new();
    for table in &*tables {
        let typed = file.collections[&table.key].references.iter().enumerate();
        let found = typed.map(|(index, typed)| {
            find(file, tables, typed, &Key::collection(&table.key).then("references").then(index))
        });
        let mut places = found.collect::<Result<Vec<usize>>>()?;
        places.sort_unstable();
        places.dedup();
        edges.push(places);
    }
    let mut order = Vec::new();
    for place in 0..tables.len() {
        tables[place].references = edges[place].iter().map(|other| tables[*other].name.clone()).collect();
        visit(&edges, place, &mut Vec::new(), &mut order).map_err(|cycle| {
            let keys = Vec::from_iter(cycle.iter().map(|place| quote::inline(&tables[*place].key)));
            let error = Error::input("reference-cycle", format!("the references go round: {}", keys.join(" -> ")));
            let key = Key::collection(&tables[cycle[0]].key).then("references");
            file.point(&key, error.help("none of these could be the first to sync; remove one reference"))
        })?;
    }
    Ok(order)
}

/// The place of the table that the config names under `key`, by its collection or by its own name.
pub(super) fn find(file: &ConfigFile, tables: &[Table], typed: &str, key: &Key) -> Result<usize> {
    file.collection(typed).and_then(|own| tables.iter().position(|table| table.key == *own)).ok_or_else(|| {
        let error = Error::input("unknown-collection", format!("there is no collection {}", quote::inline(typed)));
        file.point(key, error.help(diagnostic::suggest(typed, file.collections.keys(), "")))
    })
}

/// Appends `place` after all that it leads to. The error is a cycle, which ends where it begins.
fn visit(
    edges: &[Vec<usize>],
    place: usize,
    trail: &mut Vec<usize>,
    order: &mut Vec<usize>,
) -> std::result::Result<(), Vec<usize>> {
    if let Some(start) = trail.iter().position(|other| *other == place) {
        return Err([&trail[start..], &[place]].concat());
    }
    if !order.contains(&place) {
        trail.push(place);
        edges[place].iter().try_for_each(|next| visit(edges, *next, trail, order))?;
        order.extend(trail.pop());
    }
    Ok(())
}
