//! The view that shows two landing tables as one.

use serde_json::json;

use super::view::{self, Part};
use super::{Names, api_type, qualified};
use crate::diagnostic::Result;
use crate::kind::ColumnType;
use crate::spec::{Table, Unified, UnifiedColumn, Warehouse};
use crate::{layout, quote};

const OWN: [(&str, &str); 3] = [
    ("_source_system", "The system that the row is from: mongodb or mysql."),
    ("_source_table", "Its landing table."),
    ("_id", "Its `_id` there."),
];

/// By file name.
pub fn unified_files(
    unified: &Unified,
    tables: &[Table],
    warehouse: &Warehouse,
) -> Result<[(&'static str, String); 2]> {
    let sides = unified.sides.map(|place| &tables[place]);
    let names = sides.map(|table| Names::new(table, warehouse));
    // A value that cannot be cast fails the query, where SAFE_CAST would make it a silent NULL.
    let value = |column: &UnifiedColumn, side: usize, alias: &str| match &column.from[side] {
        Some((field, own)) if *own == column.r#type => view::value(sides[side], field, alias),
        Some((field, _)) => format!("CAST({} AS {})", view::value(sides[side], field, alias), column.r#type),
        None => format!("CAST(NULL AS {})", column.r#type),
    };
    let parts = [0, 1].map(|side| {
        let table = sides[side];
        let mapped = unified.columns.iter().map(|column| (value(column, side, "t"), &*column.name));
        let own = [quote::sql(&table.system().to_string()), quote::sql(&table.name), "t.`_id`".to_owned()];
        let selected = mapped.chain(own.into_iter().zip(OWN.map(|(name, _)| name)));
        let mut filter = view::is_live(table);
        if let Some(preferred) = unified.prefer.filter(|preferred| *preferred != side) {
            let key = unified.columns.iter().filter(|column| column.is_key);
            let equal = key.map(|column| format!("{} = {}", value(column, preferred, "p"), value(column, side, "t")));
            // A deleted document hides the other row too, which would otherwise come back in its place.
            let counts = sides[preferred]
                .has_versions()
                .then(|| "(p.`_valid_to` IS NULL OR p.`_deleted_at` IS NOT NULL)".to_owned());
            let same = Vec::from_iter(equal.chain(counts)).join("\n    AND ");
            filter += &format!(" AND NOT EXISTS (\n  SELECT 1 FROM {} AS p\n  WHERE {same}\n)", names[preferred].table);
        }
        let selected = selected.map(|(value, name)| format!("{value} AS {}", quote::sql_name(name))).collect();
        Part { selected, table: &names[side].table, filter: Some(filter) }
    });

    let field = |name: &str, r#type, description: String| json!({ "name": name, "type": api_type(r#type), "mode": "NULLABLE", "description": crate::spec::fit_description(description) });
    let mapped = unified.columns.iter().map(|column| {
        let from = [0, 1].map(|side| {
            format!(
                "{} in {}",
                column.source(side).map_or("NULL".to_owned(), |path| quote::inline(&path)),
                sides[side].name
            )
        });
        field(
            &column.name,
            column.r#type,
            format!("From {}.{}", from.join(", and "), if column.is_key { " Part of the key." } else { "" }),
        )
    });
    let own = OWN.map(|(name, description)| field(name, ColumnType::String, description.to_owned()));
    let name = qualified(warehouse, &warehouse.dataset, &unified.name);
    Ok([
        ("view.sql", view::create(&name, &unified.description(tables), "view_schema.json", &parts)?),
        ("view_schema.json", layout::json(&Vec::from_iter(mapped.chain(own)))),
    ])
}
