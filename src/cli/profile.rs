//! Sampling by way of Cloud Run: the execution counts, and the caller decides.

use super::jobs;
use crate::diagnostic::{Error, Exit, Result};
use crate::path::FieldPath;
use crate::profile::Profile;
use crate::remote::{self, Remote};
use crate::report;
use crate::schema::Facts;
use crate::source::{Address, Request, Source, Uri};
use crate::spec::Run;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    collection: String,
    #[arg(long)]
    database: Option<String>,
    #[arg(long)]
    size: u64,
    #[arg(long)]
    map: Vec<FieldPath>,
}

pub fn run(args: &Args) -> Result<Exit> {
    let spec = jobs::given(&[])?.ok_or_else(|| Error::input("usage", "ALLUVIA_SPEC is not set"))?.spec;
    let default_database = spec.default_database.as_deref().or(args.database.as_deref());
    let source =
        Source::open(spec.table.system(), &Address::Server(Uri::from_variable(&spec.uri_variable)?), default_database)?;
    let request = Request {
        database: args.database.as_deref(),
        collection: &args.collection,
        size: args.size,
        known_maps: &args.map,
    };
    report::write(&report::json(&source.sample(&request)?)).map(|()| Exit::Fine)
}

pub fn ask(remote: &Remote, job: &Run, request: &Request) -> Result<(Facts, Profile)> {
    let mut options =
        vec!["profile".to_owned(), format!("--collection={}", request.collection), format!("--size={}", request.size)];
    options.extend(request.database.map(|database| format!("--database={database}")));
    options.extend(request.known_maps.iter().map(|map| format!("--map={map}")));
    let reply = remote.ask(job, &Vec::from_iter(options.iter().map(String::as_str)))?;
    let is_unknown = reply.output["error"]["code"] == "unknown-collection";
    remote::parse(
        reply
            .into_result()
            .map_err(|error| if is_unknown { Error { code: "unknown-collection", ..error } } else { error })?,
    )
}
