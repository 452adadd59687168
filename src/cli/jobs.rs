//! What the job's commands share: which jobs to run, from a project folder or from the spec that Terraform gives.

use std::sync::Arc;

use super::{Common, collection_name, onboard};
use crate::diagnostic::{self, Error, Result};
use crate::remote::Remote;
use crate::spec::{self, Environment, JobSpec, Project};
use crate::sync::{Job, Session};
use crate::workspace::Workspace;
use crate::{quote, render, runtime};

#[derive(clap::Args)]
pub struct Selection {
    /// The collections [default: all]
    #[arg(value_name = "COLLECTION", value_parser = collection_name)]
    pub collections: Vec<String>,
    /// The environment, where there are several
    #[arg(long, value_name = "NAME")]
    pub env: Option<String>,
}

/// The job that ALLUVIA_SPEC names, if that is set. It must be for the collections that were typed.
pub fn given(typed: &[String]) -> Result<Option<Job>> {
    let Some(job) = runtime::variable("ALLUVIA_SPEC").map(|location| Job::fetch(&location)).transpose()? else {
        return Ok(None);
    };
    let table = &job.spec.table;
    match typed.iter().find(|typed| **typed != table.key && **typed != *table.name) {
        Some(other) => Err(Error::input(
            "unknown-collection",
            format!("ALLUVIA_SPEC is for `{}`, not for {}", table.name, quote::inline(other)),
        )),
        None => Ok(Some(job)),
    }
}

pub fn environment<'a>(project: &'a Project, typed: Option<&str>) -> Result<&'a Environment> {
    let names = || project.environments.iter().map(|environment| &*environment.name);
    match (typed, &project.environments[..]) {
        (None, [only]) => Ok(only),
        (None, _) => Err(Error::input("usage", "there are several environments")
            .help(format!("choose with --env: {}", Vec::from_iter(names()).join(", ")))),
        (Some(typed), all) => all.iter().find(|environment| *environment.name == *typed).ok_or_else(|| {
            Error::input("usage", format!("there is no environment {}", quote::inline(typed)))
                .help(diagnostic::suggest(typed, names(), ""))
        }),
    }
}

pub fn stale(path: &str) -> Error {
    Error::refused("stale", format!("generated/{path} is not what alluvia.toml and schemas/ give"))
        .help("run `alluvia generate`")
}

impl Selection {
    /// With `reviewed`, generated/ must be current for each: what runs is then what was reviewed.
    pub fn sessions(&self, common: &Common, reviewed: bool) -> Result<Vec<Session>> {
        match given(&self.collections)? {
            Some(job) if self.env.as_ref().is_some_and(|typed| *typed != *job.spec.environment) => {
                Err(Error::input("usage", format!("ALLUVIA_SPEC is for the environment `{}`", job.spec.environment)))
            }
            Some(job) => Ok(vec![Session::new(Arc::new(job))?]),
            None => self.in_project(&Workspace::open(&common.root)?, reviewed),
        }
    }

    /// Does something with each table's Cloud Run job, one after the other, which spares the source.
    pub fn remotely<T>(
        &self,
        common: &Common,
        each: impl Fn(&Remote, &spec::Table, &spec::Job) -> T,
    ) -> Result<Vec<T>> {
        let workspace = Workspace::open(&common.root)?;
        let (keys, project) = (onboard::keys(&workspace, &self.collections)?, workspace.project()?);
        drop(workspace);
        let environment = environment(&project, self.env.as_deref())?;
        let remote = Remote::new(environment)?;
        let chosen = project.in_order(environment).filter(|(table, _)| keys.contains(&table.key));
        Ok(chosen.map(|(table, job)| each(&remote, table, job)).collect())
    }

    /// `rebuild` and `erase` come here directly: they need more rights than the job has, and never run from its spec.
    pub fn in_project(&self, workspace: &Workspace, reviewed: bool) -> Result<Vec<Session>> {
        let keys = onboard::keys(workspace, &self.collections)?;
        let project = workspace.project()?;
        let environment = environment(&project, self.env.as_deref())?;
        let chosen = project.in_order(environment).filter(|(table, _)| keys.contains(&table.key));
        let job = |(table, job): (&spec::Table, _)| {
            let (spec, statements) = render::job(&project, environment, table, job)?;
            let sql_files = statements.iter().map(|(file, text)| (table.file(file), text));
            let files = [(format!("jobs/{}.json", table.name), &spec)].into_iter().chain(sql_files);
            let paths = Vec::from_iter(files.map(|(path, text)| (format!("{}/{path}", environment.name), text)));
            if let Some((path, _)) = paths.into_iter().find(|(path, text)| reviewed && !workspace.holds(path, text)) {
                return Err(stale(&path));
            }
            Session::new(Arc::new(Job::generated(JobSpec::parse("the spec", spec.as_bytes())?, statements)))
        };
        chosen.map(job).collect()
    }
}
