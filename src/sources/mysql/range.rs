//! A table's key as `_id`, and conditions on it.

use std::convert::Infallible;

use super::catalogue::Layout;
use super::column::Column;
use crate::base::document::{Document, Value, tag, write_document, write_key};
use crate::base::{Error, Result};
use crate::engine::source::Id;

impl Layout {
    /// Appends the element `_id`: the key's value, or an object of its columns. `cells` are in the key's order.
    pub fn put_id<'a>(&self, out: &mut Vec<u8>, mut cells: impl Iterator<Item = Option<&'a [u8]>>) {
        if let [only] = self.key[..] {
            return self.columns[only].put(out, "_id", cells.next().flatten(), None);
        }
        write_key(out, tag::OBJECT, b"_id");
        let Ok(()) = write_document(out, |out| {
            self.key_columns().zip(cells).for_each(|(column, cell)| column.put(out, &column.name, cell, None));
            Ok::<_, Infallible>(())
        });
    }

    /// Returns the key's leading columns that a range condition can use.
    pub fn ordered(&self) -> Vec<&Column> {
        self.key_columns().take_while(|column| column.is_ordered()).collect()
    }

    /// Returns an SQL literal for each of these key columns, from an id.
    fn literals(&self, columns: &[&Column], id: &Id) -> Option<Vec<String>> {
        let id = Document::new(&id.0).ok()?.get("_id").ok()??;
        let value = |column: &Column| match id {
            _ if self.key.len() == 1 => Some(id),
            Value::Object(parts) => parts.get(&column.name).ok()?,
            _ => None,
        };
        columns.iter().map(|column| column.literal(value(column)?)).collect()
    }

    /// Builds the condition `key operator bound`. It is expanded, as MySQL uses no range scan for `(a, b) > (1, 2)`.
    pub fn compare(&self, operator: &str, bound: &Id) -> Result<String> {
        let columns = self.ordered();
        let literals = self.literals(&columns, bound).ok_or_else(|| {
            Error::refused("key-changed", "the table's key has another type than when its ranges were cut")
                .help("run again with --restart")
        })?;
        let condition = columns.iter().zip(literals).rev().fold(None, |rest, (column, literal)| {
            let name = column.quoted();
            Some(match rest {
                None => format!("{name} {operator} {literal}"),
                Some(rest) => format!("({name} {} {literal} OR {name} = {literal} AND {rest})", &operator[..1]),
            })
        });
        Ok(condition.unwrap_or_else(|| "TRUE".to_owned()))
    }

    /// Builds a condition that matches these ids. It skips any id that the key's type cannot hold.
    pub fn among(&self, ids: &[Id]) -> String {
        let columns = Vec::from_iter(self.key_columns());
        let equals = |(column, literal): (&&Column, String)| format!("{} = {literal}", column.quoted());
        let matches = |literals: Vec<String>| Vec::from_iter(columns.iter().zip(literals).map(equals)).join(" AND ");
        let each = ids.iter().filter_map(|id| self.literals(&columns, id)).map(matches);
        Vec::from_iter(each.chain(["FALSE".to_owned()])).join(" OR ")
    }
}
