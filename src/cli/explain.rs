//! `alluvia explain`

use super::{Common, collection_name};
use crate::diagnostic::{Exit, Result};
use crate::report::{self, explain::Explanation};
use crate::workspace::Workspace;
use crate::{infer, spec};

#[derive(clap::Args)]
pub struct Args {
    /// The collection, or its table
    #[arg(value_parser = collection_name)]
    collection: String,
}

pub fn run(common: &Common, args: &Args) -> Result<Exit> {
    let workspace = Workspace::open(&common.root)?;
    let key = workspace.key_of(&args.collection)?;
    let (table, warnings) = spec::table(&workspace.config, &workspace.schemas, &key)?;
    let suggested = infer::suggest_references(&workspace.config, &workspace.schemas).remove(&key).unwrap_or_default();
    let explanation =
        Explanation::new(&table, &workspace.schemas[&key], &workspace.config.collections[&key], suggested, warnings);
    report::print(&explanation, common.format)
}
