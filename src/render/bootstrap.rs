//! The root that an administrator applies once for an environment, before its pipeline can run.

use hcl::expr::Variable;
use hcl::{Block, Expression};

use super::hcl::{block, object, optional, output, print, text};
use super::terraform::{labels, provider, settings};
use crate::config::{Network, State};
use crate::spec::{Environment, Project};

pub(super) fn root(project: &Project, environment: &Environment) -> String {
    let variable = |name: &'static str| {
        Expression::from(hcl::expr::Traversal::builder(Variable::unchecked("var")).attr(name).build())
    };
    let declared = |name, about: &str, default: Option<&str>| {
        let attributes = [("description", text(about)), ("type", Variable::unchecked("string").into())];
        Block::builder("variable")
            .add_label(name)
            .add_attributes(attributes)
            .add_attributes(default.map(|value| ("default", text(value))))
            .build()
    };
    // Environments may share a project. The first of them creates what they share.
    let earlier = || {
        let earlier = project.environments.iter().take_while(|other| other.name != environment.name);
        earlier.filter(|other| other.warehouse.project == environment.warehouse.project)
    };
    let secret = |id: &String| !earlier().any(|other| secrets(project, other).any(|own| own == id));
    let accounts = ["plan", "apply", "run"].map(|kind| (kind, text(&environment.pipeline_account(kind))));
    let storage = [
        ("staging_bucket", text(&environment.staging_bucket)),
        ("spec_bucket", text(&environment.spec_bucket)),
        ("dag_bucket", optional(environment.composer.as_ref().map(|composer| &*composer.bucket))),
        (
            "state_bucket",
            optional((project.pipeline.state == State::Gcs).then(|| environment.state_bucket()).as_deref()),
        ),
    ];
    let attributes = [
        ("source", text("../../modules/bootstrap")),
        ("project", text(&environment.warehouse.project)),
        ("region", text(&environment.region)),
        ("creates_repository", (!earlier().any(|other| other.region == environment.region)).into()),
        ("manages_network", matches!(environment.network, Some(Network::Range(_))).into()),
        ("kms_key", optional(environment.kms_key.as_deref())),
        ("labels", labels(environment)),
        (
            "gitlab_config",
            object([
                ("project_id", variable("gitlab_project_id")),
                ("url", variable("gitlab_url")),
                ("branch", variable("branch")),
            ]),
        ),
        ("identity_config", object([("pool", text(&environment.own_name()))].into_iter().chain(accounts))),
        ("storage_config", object(storage)),
        ("secrets", object(secrets(project, environment).map(|id| (&**id, secret(id).into())))),
    ];
    let number = [
        ("description", text("For `project_number` in alluvia.toml.")),
        ("value", output("bootstrap", "project_number")),
    ];
    print(&[
        settings(None),
        provider(environment),
        declared("gitlab_project_id", "The number of the GitLab project that runs the pipeline.", None),
        declared("gitlab_url", "The GitLab server.", Some("https://gitlab.com")),
        declared("branch", "The default branch, which must be protected.", Some("main")),
        block("module", "bootstrap", attributes),
        block("output", "project_number", number),
    ])
}

fn secrets<'a>(project: &Project, environment: &'a Environment) -> impl Iterator<Item = &'a String> {
    let mysql = project.tables.iter().any(|table| table.mysql.is_some()).then_some(&environment.mysql_secret);
    [&environment.secret, &environment.hash_secret].into_iter().chain(mysql)
}
