//! From documents to Parquet parts and a manifest. It knows no warehouse.

mod batch;
mod parquet;

pub use self::batch::{Batch, reference};
use crate::diagnostic::{Error, Result};
use crate::manifest::{self, Manifest};
use crate::row::{Encoder, HashKey};
use crate::source::{Query, Source};
use crate::spec::Table;
use crate::storage::Storage;
use crate::{progress, quote, runtime};

pub fn hash_key() -> Option<HashKey> {
    runtime::variable("ALLUVIA_HASH_KEY").map(|secret| HashKey::new(secret.as_bytes()))
}

/// Writes the whole collection to `location`. An earlier extract there stays whole until this one is.
pub fn collection(table: &Table, source: &Source, location: &str) -> Result<Manifest> {
    let database = table.database.as_deref();
    let live = source.feed(table)?;
    let shard_key =
        live.as_ref().map_or_else(|| table.shard_key().unwrap_or_default().to_vec(), |live| live.shard_key());
    let encoder = Encoder::new(table, &shard_key, hash_key())?;
    let out = Storage::open(location)?;
    let earlier = out.get(manifest::FILE_NAME)?.map(|text| serde_json::from_slice::<Manifest>(&text).ok());
    let earlier = earlier
        .map(|earlier| earlier.filter(|earlier| earlier.table == *table.name && earlier.version <= manifest::VERSION));
    if let Some(None) = earlier {
        let message =
            format!("{} is not from an extract of {}", quote::text(&out.url(manifest::FILE_NAME)), table.name);
        return Err(Error::input("not-owned", message).help("give each extract a folder of its own"));
    }

    progress::step(&format!("{}: extracting", table.name));
    let mut batch = Batch::new(&encoder, out.clone(), out.folder("payloads"), &runtime::run_id());
    let mut add = |document: &[u8]| batch.add(document).map(drop);
    match (source, live) {
        (Source::Files(files), _) => {
            files.scan(database, &table.collection, &mut |document| add(document).inspect(|()| progress::document()))?
        }
        (_, live) => drop(live.expect("a server has been asked").scan_counted(&Query::ALL, &mut add)?),
    }
    let manifest = batch.finish()?;
    let replaced = earlier.flatten().into_iter().flat_map(|earlier| earlier.parts);
    replaced.filter(|part| !part.path.contains('/')).for_each(|part| out.discard(&part.path));
    Ok(manifest)
}
