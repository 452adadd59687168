//! A MySQL table as the job reads it: from a snapshot, and checked against the server's own count and checksum.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::tz::TimeZone;

use super::catalogue::Layout;
use super::column::{Column, Reading};
use super::connection::{Cells, Connection, Connector};
use crate::base::document::write_document;
use crate::base::kind::ColumnType;
use crate::base::{Error, Result, figure};
use crate::engine::checklist::{CheckResult, Checklist, GRANT_READ, ok, warning};
use crate::engine::source::{Checksum, Description, Each, Id, Now, Query, Snapshots, Source};
use crate::model::row::HashKey;
use crate::model::spec::{JobSpec, MySqlTable, Table};
use crate::platform::progress;
use crate::sources::metadata::Metadata;
use crate::sources::pace::Pace;

const IDS_PER_QUERY: usize = 500;
/// How many rows are measured to estimate the mean row size. The catalogue's figure may be a day old.
const MEASURED_ROWS: u64 = 1000;

/// Returns SQL for the number of rows, and the sum of the first eight bytes of each row's SHA-256.
fn checksum_sql(columns: &[&Column]) -> String {
    let part = |column: &&Column| {
        format!("IF({} IS NULL, 'N', CONCAT(LENGTH({1}), ':', {1}))", column.quoted(), column.selected())
    };
    let row = Vec::from_iter(columns.iter().map(part)).join(", ");
    format!("COUNT(*), IFNULL(SUM(CAST(CONV(LEFT(SHA2(CONCAT({row}), 256), 16), 16, 10) AS UNSIGNED)), 0)")
}

/// Adds a row to a checksum, as `checksum_sql` does. `text` is a buffer.
fn add_row(checksum: &mut Checksum, cells: &Cells, text: &mut Vec<u8>) {
    text.clear();
    for cell in cells {
        match cell {
            Some(bytes) => {
                text.extend_from_slice(itoa::Buffer::new().format(bytes.len()).as_bytes());
                text.push(b':');
                text.extend_from_slice(bytes);
            }
            None => text.push(b'N'),
        }
    }
    let first = digest(&SHA256, text).as_ref().first_chunk().copied().expect("a SHA-256 has 32 bytes");
    (checksum.rows, checksum.sum) = (checksum.rows + 1, checksum.sum + u128::from(u64::from_be_bytes(first)));
}

/// One MySQL table. It connects on the first read.
pub struct Relation {
    connector: Connector,
    database: Option<String>,
    name: String,
    description: Description,
    /// The table's key and columns when it was sampled, from the spec.
    sampled: Option<MySqlTable>,
    reading: Reading,
    pace: Pace,
    open: RefCell<Option<(Connection, Layout)>>,
    in_snapshot: Cell<bool>,
    /// The checksum of the last `scan_counted`.
    scanned: Cell<Checksum>,
}

fn number<T: std::str::FromStr>(rows: &[Vec<String>], column: usize) -> Result<T> {
    let number = rows.first().and_then(|row| row.get(column)?.parse().ok());
    number.ok_or_else(|| Error::outside("mysql", "the server did not give a number"))
}

impl Relation {
    pub(super) fn for_profile(connector: Connector, database: Option<&str>, name: &str) -> Self {
        let (sampled, pace, open, in_snapshot, scanned) = Default::default();
        let (database, reading) =
            (database.map(str::to_owned), Reading { zone: TimeZone::UTC, for_profile: true, has_text_decimals: false });
        // The name suffices as an identity, because the checksums tell whether another server has the same rows.
        let identity = format!("mysql {}.{name}", database.as_deref().unwrap_or_default());
        let description = Description { identity, shard_key: Vec::new(), is_keyed: true };
        let name = name.to_owned();
        Self { connector, database, name, description, sampled, reading, pace, open, in_snapshot, scanned }
    }

    pub fn new(connector: Connector, table: &Table, bytes_per_second: Option<u64>) -> Self {
        let mysql = table.mysql.as_ref();
        let zone = mysql.and_then(|mysql| mysql.time_zone.as_ref()).map_or(TimeZone::UTC, |zone| zone.rules());
        Self {
            sampled: mysql.cloned(),
            reading: Reading {
                zone,
                for_profile: false,
                has_text_decimals: table.target.stored_type(ColumnType::BigNumeric) == ColumnType::String,
            },
            pace: Pace::new(bytes_per_second),
            ..Self::for_profile(connector, table.database.as_deref(), &table.collection)
        }
    }

    fn layout(&self, connection: &mut Connection) -> Result<Layout> {
        let database = self.database.clone().unwrap_or_else(|| connection.database.clone());
        let layout = Layout::read(connection, &database, &self.name, self.sampled.as_ref().map(|mysql| &*mysql.key))?;
        let Some(sampled) = &self.sampled else { return Ok(layout) };
        let (now, help) = (layout.catalogue(), "run `alluvia sample` for it, and see `alluvia plan`");
        if sampled.key != now.key {
            return Err(Error::refused("key-changed", "the table's key is not the one that was sampled").help(help));
        }
        // A renamed column would load as NULL, and its values would escape their mask.
        if let Some(change) = sampled.columns.iter().find_map(|column| column.change(&now)) {
            return Err(Error::refused("declared-type-changed", change).help(help));
        }
        Ok(layout)
    }

    /// Runs `work`, connecting first if needed. An error closes the connection, which ends the snapshot.
    fn with<T>(&self, work: impl FnOnce(&mut Connection, &mut Layout) -> Result<T>) -> Result<T> {
        let (mut connection, mut layout) = match self.open.take() {
            Some(open) => open,
            None if self.in_snapshot.get() => {
                return Err(Error::outside("mysql", "the snapshot has ended").help("run again"));
            }
            None => {
                let mut connection = self.connector.connect()?;
                self.layout(&mut connection).map(|layout| (connection, layout))?
            }
        };
        work(&mut connection, &mut layout).inspect(|_| _ = self.open.replace(Some((connection, layout))))
    }

    pub(super) fn metadata(&self) -> Result<Metadata> {
        self.with(|_, layout| Ok(layout.metadata()))
    }

    /// Returns a WHERE condition for each statement that the query needs.
    fn filters(&self, query: &Query) -> Result<Vec<String>> {
        match query {
            Query::Range { min, max, .. } => self.with(|_, layout| {
                let bounds = [(">=", min), ("<", max)]
                    .into_iter()
                    .filter_map(|(operator, bound)| Some(layout.compare(operator, bound.as_ref()?)));
                Ok(vec![bounds.chain([Ok("TRUE".to_owned())]).collect::<Result<Vec<_>>>()?.join(" AND ")])
            }),
            Query::Ids(ids) => {
                self.with(|_, layout| Ok(ids.chunks(IDS_PER_QUERY).map(|chunk| layout.among(chunk)).collect()))
            }
            Query::Random(size) => Ok(vec![format!("RAND() * {} < {size}", self.count()?)]),
            Query::Since { .. } | Query::Undated { .. } => self.watermarks().map(|_| Vec::new()),
        }
    }

    fn read(&self, query: &Query, each: Each) -> Result<Checksum> {
        let (filters, mut check, mut document) = (self.filters(query)?, Checksum::default(), Vec::new());
        self.with(|connection, layout| {
            let columns = columns(layout, query);
            let index_of = |key: &Column| columns.iter().position(|column| column.name == key.name);
            let key = Vec::from_iter(layout.key_columns().filter_map(index_of));
            let selected = Vec::from_iter(columns.iter().map(|column| column.selected())).join(", ");
            for filter in &filters {
                connection.each(&format!("SELECT {selected} FROM {} WHERE {filter}", layout.table), &mut |cells| {
                    add_row(&mut check, &cells, &mut document);
                    document.clear();
                    let Ok(()) = write_document(&mut document, |out| {
                        layout.put_id(out, key.iter().map(|index| cells[*index].as_deref()));
                        for (column, cell) in columns.iter().zip(&cells).filter(|(column, _)| column.name != "_id") {
                            column.put(out, &column.name, cell.as_deref(), Some(&self.reading));
                        }
                        Ok::<_, Infallible>(())
                    });
                    self.pace.wait(document.len());
                    each(&document).inspect(|()| progress::document())
                })?;
            }
            Ok(check)
        })
    }
}

fn columns<'a>(layout: &'a Layout, query: &Query) -> Vec<&'a Column> {
    match query {
        Query::Range { keys_only: true, .. } => layout.key_columns().collect(),
        _ => layout.columns.iter().collect(),
    }
}

impl Source for Relation {
    fn describe(&self) -> &Description {
        &self.description
    }

    fn now(&self) -> Result<Now> {
        let clock =
            self.with(|connection, _| number(&connection.texts("SELECT FLOOR(UNIX_TIMESTAMP(NOW(3)) * 1000)")?, 0))?;
        Ok(Now { clock, readable: clock })
    }

    fn size(&self) -> Result<(u64, u64)> {
        let mean: u64 = self.with(|connection, layout| {
            let lengths = Vec::from_iter(layout.columns.iter().map(|column| format!("LENGTH({})", column.selected())));
            let rows = connection.texts(&format!(
                "SELECT {} FROM {} LIMIT {MEASURED_ROWS}",
                lengths.join(", "),
                layout.table
            ))?;
            let values: u64 = rows.iter().flatten().map(|length| length.parse().unwrap_or(0u64)).sum();
            let names: usize = layout.columns.iter().map(|column| column.name.len() + 7).sum();
            Ok(names as u64 + values.div_ceil(rows.len().max(1) as u64))
        })?;
        self.count().map(|rows| (rows, rows * mean))
    }

    fn is_empty(&self) -> Result<bool> {
        self.with(|connection, layout| {
            Ok(connection.texts(&format!("SELECT 1 FROM {} LIMIT 1", layout.table))?.is_empty())
        })
    }

    /// Needs no check, because a query of a dropped table fails.
    fn confirm_identity(&self) -> Result<()> {
        Ok(())
    }

    /// Walks the key's index once.
    fn split(&self, ranges: usize) -> Result<Vec<Id>> {
        if ranges < 2 {
            return Ok(Vec::new());
        }
        let step = self.count()?.div_ceil(ranges as u64).max(1);
        self.with(|connection, layout| {
            let (ordered, mut bounds) = (layout.ordered(), Vec::<Id>::new());
            let listed =
                |text: fn(&Column) -> String| Vec::from_iter(ordered.iter().map(|column| text(column))).join(", ");
            while !ordered.is_empty() && bounds.len() + 1 < ranges {
                let after = bounds.last().map_or(Ok("TRUE".to_owned()), |last| layout.compare(">", last))?;
                let (selected, order, skipped) =
                    (listed(Column::selected), listed(Column::quoted), step - u64::from(!bounds.is_empty()));
                let next = format!(
                    "SELECT {selected} FROM {} WHERE {after} ORDER BY {order} LIMIT 1 OFFSET {skipped}",
                    layout.table
                );
                let mut id = Vec::new();
                connection.each(&next, &mut |cells| {
                    write_document(&mut id, |out| {
                        layout.put_id(out, cells.iter().map(Option::as_deref));
                        Ok(())
                    })
                })?;
                if id.is_empty() {
                    break;
                }
                bounds.push(Id(id));
            }
            Ok(bounds)
        })
    }

    fn scan(&self, query: &Query, each: Each) -> Result<u64> {
        self.read(query, each).map(|check| check.rows)
    }

    fn scan_counted(&self, query: &Query, each: Each) -> Result<u64> {
        if !self.in_snapshot.get() {
            self.begin()?;
            return self.scan_counted(query, each).and_then(|rows| self.end().map(|()| rows));
        }
        let (read, expected) = (self.read(query, each)?, self.checksum(query)?);
        if read != expected {
            let (read, counted) = (figure::counted(read.rows, "row"), figure::count(expected.rows));
            let message =
                format!("the {read} that MySQL sent do not have the checksum of the {counted} that it counts");
            return Err(Error::refused("checksum-mismatch", message)
                .help("run again; if the table has no transactions, stop its writers first"));
        }
        self.scanned.set(read);
        Ok(read.rows)
    }

    fn confirm_current(&self) -> Result<()> {
        Ok(())
    }

    fn diagnose(&self, _: &JobSpec, _: Option<HashKey>, checks: &mut Checklist) {
        checks.add("tls", GRANT_READ, tls(self));
        checks.add("snapshot", GRANT_READ, snapshot(self));
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        Some(self)
    }
}

impl Snapshots for Relation {
    fn begin(&self) -> Result<bool> {
        let has_snapshots = self.with(|connection, layout| {
            connection.texts("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?;
            // This holds off an ALTER until the transaction ends.
            connection.texts(&format!("SELECT 1 FROM {} LIMIT 0", layout.table))?;
            *layout = self.layout(connection)?;
            Ok(layout.has_snapshots)
        })?;
        self.in_snapshot.set(true);
        Ok(has_snapshots)
    }

    fn end(&self) -> Result<()> {
        self.with(|connection, _| connection.texts("COMMIT")).map(|_| self.in_snapshot.set(false))
    }

    fn count(&self) -> Result<u64> {
        let _long = progress::LongWait::begin();
        self.with(|connection, layout| number(&connection.texts(&format!("SELECT COUNT(*) FROM {}", layout.table))?, 0))
    }

    fn checksum(&self, query: &Query) -> Result<Checksum> {
        let (filters, _long) = (self.filters(query)?, progress::LongWait::begin());
        self.with(|connection, layout| {
            let selected = checksum_sql(&columns(layout, query));
            let rows =
                connection.texts(&format!("SELECT {selected} FROM {} WHERE {}", layout.table, filters.join(" OR ")))?;
            Ok(Checksum { rows: number(&rows, 0)?, sum: number(&rows, 1)? })
        })
    }

    fn last_checksum(&self) -> Checksum {
        self.scanned.get()
    }

    fn columns(&self) -> Result<serde_json::Value> {
        Ok(serde_json::json!(self.metadata()?.facts.catalogue.map(|catalogue| catalogue.columns)))
    }
}

fn tls(relation: &Relation) -> CheckResult {
    match relation.connector.unverified_mode()? {
        Some(mode) => warning(
            format!(
                "with `ssl-mode={mode}`, someone on the network can impersonate the server, and read the password and the rows"
            ),
            "remove `ssl-mode` from the connection string, and add `ssl-ca=PATH` if the server has an authority of its own",
        ),
        None => ok("the server is verified, or is on this machine"),
    }
}

fn snapshot(relation: &Relation) -> CheckResult {
    match relation.begin().and_then(|has_snapshots| relation.end().map(|()| has_snapshots))? {
        true => ok("the table can be read from one snapshot"),
        false => warning("the table's engine has no transactions", "stop its writers during the load"),
    }
}
