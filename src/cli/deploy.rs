//! `alluvia deploy`

use super::{Common, jobs};
use crate::diagnostic::{Exit, Result};
use crate::report::{self, deployed::Deployment};
use crate::workspace::Workspace;
use crate::{deploy, render};

#[derive(clap::Args)]
pub struct Args {
    /// The environment, where there are several
    #[arg(long, value_name = "NAME")]
    env: Option<String>,
}

pub fn run(common: &Common, args: &Args) -> Result<Exit> {
    let workspace = Workspace::open(&common.root)?;
    let project = workspace.project()?;
    let (environment, files) = (jobs::environment(&project, args.env.as_deref())?, render::project(&project)?);
    if let Some((path, _)) = files.iter().find(|(path, text)| !workspace.holds(path, text)) {
        return Err(jobs::stale(path));
    }
    drop(workspace);
    report::print(&Deployment { tables: deploy::deploy(&project, environment, &files)? }, common.format)
}
