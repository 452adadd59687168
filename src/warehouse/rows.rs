//! Values on their way into a query and out of it.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::{Value, json};

use crate::diagnostic::{Error, Result};

/// A parameter cannot be NULL.
#[derive(Clone)]
pub enum Parameter {
    Text(String),
    Integer(i64),
    Flag(bool),
}

impl Parameter {
    /// Its own among a warehouse's names for text, integers and flags.
    pub fn r#type(&self, [text, integer, flag]: [&'static str; 3]) -> &'static str {
        match self {
            Self::Text(_) => text,
            Self::Integer(_) => integer,
            Self::Flag(_) => flag,
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Integer(n) => n.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }

    pub(super) fn named(&self, name: &str) -> Value {
        let (r#type, value) = (self.r#type(["STRING", "INT64", "BOOL"]), self.text());
        json!({ "name": name, "parameterType": { "type": r#type }, "parameterValue": { "value": value } })
    }
}

impl From<&str> for Parameter {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<u64> for Parameter {
    fn from(count: u64) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

/// The scalar values that are not NULL, by column.
pub struct Row(HashMap<String, String>);

impl FromIterator<(String, String)> for Row {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(cells: T) -> Self {
        Self(HashMap::from_iter(cells))
    }
}

impl Row {
    pub fn text(&self, column: &str) -> Option<&str> {
        self.0.get(column).map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, column: &str) -> Result<T> {
        let number = self.text(column).and_then(|text| text.parse().ok());
        number
            .ok_or_else(|| Error::outside("bigquery", format!("the warehouse's result has no number under `{column}`")))
    }
}

pub(super) fn of(page: &Value) -> impl Iterator<Item = Row> {
    fn list(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }
    list(&page["rows"]).map(|row| {
        let cells = list(&page["schema"]["fields"]).zip(list(&row["f"]));
        Row(cells
            .filter_map(|(field, cell)| Some((field["name"].as_str()?.to_owned(), cell["v"].as_str()?.to_owned())))
            .collect())
    })
}
