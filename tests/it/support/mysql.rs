//! A real MySQL server, shared by the tests, each of which has a database of its own.

use std::sync::LazyLock;

use mysql::prelude::Queryable;

use super::serve;

static ADDRESSES: LazyLock<String> = LazyLock::new(|| serve("mysql"));

/// The file with the authority of the server's certificate.
pub fn authority() -> &'static str {
    ADDRESSES.split_once(' ').unwrap().1
}

#[derive(Clone)]
pub struct Legacy {
    pub uri: String,
}

impl Legacy {
    pub fn new(name: &str, script: &str) -> Self {
        let server = Self { uri: ADDRESSES.split_once(' ').unwrap().0.to_owned() };
        server.execute(&format!("CREATE DATABASE {name}"));
        let database = Self { uri: format!("{}/{name}", server.uri) };
        database.execute(script);
        database
    }

    #[track_caller]
    pub fn execute(&self, script: &str) {
        let mut connection = mysql::Conn::new(&*format!("{}?prefer_socket=false", self.uri)).unwrap();
        let session = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'";
        let mut results = connection.query_iter(format!("{session}; {script}")).unwrap();
        while let Some(result) = results.iter() {
            result.for_each(|row| drop(row.unwrap()));
        }
    }
}
