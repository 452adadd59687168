//! `alluvia add`

use super::{Common, collection_name, onboard, sampler};
use crate::config::System;
use crate::diagnostic::{Exit, Result};
use crate::report;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub struct Args {
    /// Their names in the source
    #[arg(required = true, value_name = "COLLECTION", value_parser = collection_name)]
    collections: Vec<String>,
    #[command(flatten)]
    from: sampler::Sampling,
    /// They are tables in MySQL, as --from mysql://... implies
    #[arg(long)]
    mysql: bool,
}

pub fn run(common: &Common, args: &Args) -> Result<Exit> {
    let mut workspace = Workspace::open(&common.root)?;
    let names = onboard::distinct(args.collections.iter().cloned());
    let typed = args.from.from.typed().map(|address| address.system());
    let system = if args.mysql { System::MySql } else { typed.unwrap_or_default() };
    names.iter().try_for_each(|name| onboard::key_for(&workspace.config, system, name).map(drop))?;
    let source = args.from.open(&workspace, [system])?;
    report::print(&onboard::add(&mut workspace, &source, system, &names)?.0, common.format)
}
