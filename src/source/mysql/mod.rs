//! MySQL as a source. A row becomes a document, with its primary key for `_id`, and from there on is like any other.

mod catalogue;
mod column;
mod connection;
mod range;
mod relation;

use std::cell::RefCell;

use self::connection::Connection;
pub use self::connection::Connector;
pub use self::relation::{Check, Relation};
use super::metadata::Metadata;
use super::{Feed, Query, Request};
use crate::diagnostic::{Error, Result, Warning};
use crate::profile::{Counter, Method, Stratum};
use crate::quote;

/// A database, for its list of tables and their samples.
pub struct Database {
    pub connector: Connector,
    pub name: String,
    connection: RefCell<Connection>,
    /// The tables that were passed over.
    pub warnings: RefCell<Vec<Warning>>,
}

impl Database {
    pub fn open(connector: Connector) -> Result<Self> {
        let connection = connector.connect()?;
        Ok(Self {
            connector,
            name: connection.database.clone(),
            connection: connection.into(),
            warnings: RefCell::default(),
        })
    }

    /// The tables that have a key.
    pub fn tables(&self) -> Result<Vec<String>> {
        let connection = &mut *self.connection.borrow_mut();
        let mut tables = Vec::new();
        for name in catalogue::names(connection, &self.name)? {
            match catalogue::Layout::read(connection, &self.name, &name, None) {
                Ok(_) => tables.push(name),
                Err(error) if error.code == catalogue::UNFIT || error.message == connection::DENIED => {
                    self.warnings.borrow_mut().push(Warning::about(&name, "passed-over", error.message));
                }
                Err(error) => return Err(error),
            }
        }
        if tables.is_empty() {
            let message =
                format!("the database {} has no table with a key that this user may read", quote::inline(&self.name));
            return Err(
                Error::input("no-collections", message).help("check the database's name in the connection string")
            );
        }
        Ok(tables)
    }

    pub(super) fn sample(&self, request: &Request, counter: &mut Counter) -> Result<(Metadata, Method)> {
        let relation = Relation::for_profile(self.connector.clone(), request.database, request.collection);
        relation.begin()?;
        let mut metadata = relation.metadata()?;
        let (rows, _) = relation.size()?;
        metadata.facts.documents = Some(rows);
        // A random choice reads the whole table too.
        let (query, method) = if rows <= 2 * request.size {
            (Query::ALL, Method::Whole)
        } else {
            (Query::Random(request.size), Method::Random)
        };
        relation.scan(&query, &mut |document| Ok(counter.add(document, Stratum::Main)?))?;
        Ok((metadata, method))
    }
}
