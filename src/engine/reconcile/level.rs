//! Chooses the columns that each level compares, and finds how two rows differ in them. Stored hashes are not trusted.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::spill::Record;
use super::{digest, json};
use crate::base::FieldPath;
use crate::base::document::Document;
use crate::base::kind::ColumnType;
use crate::base::mask::{self, Masker, Sign, WITHHELD};
use crate::base::path::Segment;
use crate::model::config::Granularity;
use crate::model::profile;
use crate::model::row::{self, Key, Line};
use crate::model::spec::{Column, Content, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The rows of each partition, and how many fill each key column
    Counts,
    /// Which keys each side has, and which the table has twice
    Ids,
    /// Every key column and the payload
    Rows,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["counts", "ids", "rows"][self as usize]
    }
}

/// A column, or a path within a JSON column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub column: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

pub struct Difference {
    pub place: Place,
    /// The source's value and the table's, as text. None unless they were asked for and are safe to show.
    pub values: Option<[String; 2]>,
}

pub struct Comparer<'a> {
    table: &'a Table,
    level: Level,
    compared: Vec<usize>,
    partition: Option<(usize, Granularity)>,
    /// The indexes of `_deleted_at`, `_row_hash` and `_loaded_at`, which tell lag from loss.
    system_columns: [usize; 3],
}

impl<'a> Comparer<'a> {
    pub fn new(table: &'a Table, level: Level) -> Self {
        let indexes = |test: &dyn Fn(&Column) -> bool| {
            Vec::from_iter((0..table.columns.len()).filter(|index| test(&table.columns[*index])))
        };
        let compared = indexes(&|column| match column.content {
            Content::Field { .. } | Content::IdTime => level != Level::Ids,
            Content::Payload | Content::Misfits => level == Level::Rows,
            _ => false,
        });
        let partition =
            table.partition.as_ref().map(|by| (indexes(&|column| column.name == by.column)[0], by.granularity));
        let system_columns = [Content::DeletedAt, Content::RowHash, Content::LoadedAt]
            .map(|content| indexes(&|column| column.content == content)[0]);
        Self { table, level, compared, partition, system_columns }
    }

    /// Returns the indexes of the columns to read from the table.
    pub fn selected(&self) -> Vec<usize> {
        let wanted = |index: &usize| {
            self.table.columns[*index].is_key() || self.compared.contains(index) || self.system_columns.contains(index)
        };
        (0..self.table.columns.len()).filter(wanted).collect()
    }

    pub fn key(&self, line: &Line) -> Key {
        let cells = self.table.columns.iter().zip(line).filter(|(column, _)| column.is_key());
        Key::new(cells.map(|(_, cell)| cell.unwrap_or_default()))
    }

    /// Sums up a row of the table. `started` is when the comparison began, in microseconds since 1970.
    pub fn record(&self, line: &Line, started: i64) -> Record {
        let [deleted_at, _, loaded_at] = self.system_columns.map(|index| line[index]);
        let is_recent = loaded_at.and_then(|cell| cell.try_into().ok()).map(i64::from_le_bytes) >= Some(started);
        let digest = deleted_at.is_none().then(|| self.digest(line));
        Record { key: self.key(line), id: None, digest, version: self.version(line), is_recent }
    }

    /// Returns the low 64 bits of `_row_hash`, which identify the loaded version of the document. Never 0.
    pub fn version(&self, line: &Line) -> u64 {
        let low = |text: &[u8]| hex::decode_to_array(text.last_chunk::<16>()?).ok();
        line[self.system_columns[1]].and_then(low).map_or(0, u64::from_be_bytes).max(1)
    }

    pub fn partition(&self, line: &Line) -> String {
        self.partition_of(self.partition.and_then(|(index, _)| line[index]).map(row::day_of))
    }

    pub fn partition_of(&self, day: Option<i64>) -> String {
        let Some((_, granularity)) = self.partition else { return "all".to_owned() };
        let Some(day) = day else { return "NULL".to_owned() };
        let length = match granularity {
            Granularity::Year => 4,
            Granularity::Month => 7,
            Granularity::Day => 10,
        };
        row::day_text(day).chars().take(length).collect()
    }

    /// Hashes the compared columns. Rows with equal digests count as identical.
    pub fn digest(&self, line: &Line) -> u64 {
        self.spelled_digest(line, false)
    }

    /// Whether a row with this digest holds a document's `line`, however its large doubles are spelled.
    pub fn has_digest(&self, line: &Line, digest: u64) -> bool {
        [false, true].into_iter().any(|is_shortest| self.spelled_digest(line, is_shortest) == digest)
    }

    fn spelled_digest(&self, line: &Line, is_shortest: bool) -> u64 {
        let cell = |index: &usize| self.cell_digest(line, *index, is_shortest).to_le_bytes();
        self.compared.iter().fold(0, |digest, index| xxh3_64_with_seed(&cell(index), digest))
    }

    fn cell_digest(&self, line: &Line, index: usize, is_shortest: bool) -> u64 {
        let Some(cell) = line[index] else { return 0 };
        match self.table.columns[index].r#type {
            _ if self.level == Level::Counts => match self.partition {
                Some((partition_column, _)) if partition_column == index => {
                    xxh3_64_with_seed(self.partition(line).as_bytes(), 1)
                }
                _ => 1,
            },
            // The SQL that fills key columns lists the names in another order than the encoder does.
            _ if self.table.columns[index].content == Content::Misfits => {
                cell.split(|byte| *byte == b',').fold(1, |sum, name| sum ^ xxh3_64_with_seed(name, 1))
            }
            ColumnType::Json => xxh3_64_with_seed(&digest::digest(cell, is_shortest).to_le_bytes(), 1),
            // There are many NaNs and two zeros.
            ColumnType::Float64 => {
                let n = cell.try_into().map_or(f64::NAN, f64::from_le_bytes);
                xxh3_64_with_seed(&if n.is_nan() { f64::NAN } else { n + 0.0 }.to_le_bytes(), 1)
            }
            _ => xxh3_64_with_seed(cell, 1),
        }
    }

    pub fn differences(&self, lines: [&Line; 2], with_values: bool) -> Vec<Difference> {
        let mut differences = Vec::new();
        for index in self.compared.iter().copied() {
            let (column, cells) = (&self.table.columns[index], lines.map(|line| line[index]));
            if cells[0] == cells[1]
                || self.cell_digest(lines[0], index, false) == self.cell_digest(lines[1], index, false)
            {
                continue;
            }
            let default = || if column.content == Content::IdTime { FieldPath::id() } else { FieldPath::default() };
            let root = column.path().cloned().unwrap_or_else(default);
            let mut add = |path: &FieldPath, values: &dyn Fn() -> [String; 2]| {
                let is_harmless = |values: &[String; 2]| {
                    let is_hidden = |value: &String| value == WITHHELD || *value == format!("\"{WITHHELD}\"");
                    column.content == Content::Misfits
                        || values.iter().all(|value| !is_hidden(value) && self.may_show(path, value))
                };
                let values = with_values.then(values).filter(is_harmless);
                let path =
                    Some(self.redacted(path)).filter(|path| path.depth() > root.depth()).map(|path| path.to_string());
                differences.push(Difference { place: Place { column: column.name.clone(), path }, values });
            };
            match cells {
                [Some(source), Some(table)] if column.r#type == ColumnType::Json => {
                    let [source, table] = [source, table].map(json::parse);
                    json::differences(&root, [Some(&source), Some(&table)], &mut |path, values| {
                        add(path, &|| values.map(|value| value.map_or("absent".to_owned(), ToString::to_string)));
                    });
                }
                _ => add(&root, &|| {
                    cells.map(|cell| cell.map_or_else(|| "NULL".to_owned(), |cell| row::cell_text(cell, column.r#type)))
                }),
            }
        }
        differences
    }

    /// Whether a report may show a value. An old row may still hold a masked value or a credential, at any depth.
    fn may_show(&self, path: &FieldPath, value: &str) -> bool {
        let masks = self.table.masks();
        let wrapped = |inner: String, key: &str| format!("{{{}:{inner}}}", serde_json::Value::from(key));
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(value).is_ok();
        let json = if is_json { value.to_owned() } else { serde_json::Value::from(value).to_string() };
        let keys = Vec::from_iter(path.keys());
        let document = mask::to_bson(keys.into_iter().rev().fold(json, wrapped).as_bytes(), None);
        let is_left_alone = |bytes: Vec<u8>| {
            let masked = Masker::default().apply(masks, &|_, _| Ok(String::new()), Document::new(&bytes).ok()?).ok()?;
            Some(masked.copy.is_none_or(|copy| copy == bytes))
        };
        // Masking these fields depends on their sibling fields, which are not available here.
        let is_unsure = matches!(masks.sign(path), Some(Sign::Hash | Sign::Paired | Sign::Secret));
        !masks.hides(path)
            && !is_unsure
            && document.and_then(is_left_alone).unwrap_or(path.depth() == 0 && value == "NULL")
    }

    /// Returns the path as a report may show it: map keys become wildcards, and it ends at a masked field.
    fn redacted(&self, path: &FieldPath) -> FieldPath {
        let mut redacted = FieldPath::default();
        for (depth, segment) in path.segments().iter().enumerate() {
            let above = path.prefix(depth);
            if depth > 0 && self.table.is_masked(&above) {
                break;
            }
            let is_map = |map: &FieldPath| {
                map.without_elements().depth() == above.without_elements().depth() && map.covers(&above)
            };
            let is_map_key = matches!(segment, Segment::Key(key)
                if profile::is_data(key.as_bytes()) || depth > 0 && self.table.maps.iter().any(is_map));
            redacted = redacted.join(if is_map_key { Segment::Any } else { segment.clone() });
        }
        redacted
    }
}
