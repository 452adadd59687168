//! The root that an administrator applies once for an environment, before its pipeline can run.

use hcl::expr::Variable;
use hcl::{Block, Expression};

use super::aws;
use super::hcl::{block, object, optional, output, print, text, variable};
use super::terraform::{labels, providers, settings};
use crate::config::{Network, State};
use crate::spec::{Environment, Project};

pub(super) fn root(project: &Project, environment: &Environment) -> String {
    let declared = |name, about: &str, default: Option<Expression>| {
        let r#type = if matches!(default, Some(Expression::Bool(_))) { "bool" } else { "string" };
        let attributes = [("description", text(about)), ("type", Variable::unchecked(r#type).into())];
        Block::builder("variable")
            .add_label(name)
            .add_attributes(attributes)
            .add_attributes(default.map(|value| ("default", value)))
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
    let mut blocks = Vec::from_iter([settings(environment, None)].into_iter().chain(providers(environment)));
    blocks.extend([
        declared("gitlab_project_id", "The number of the GitLab project that runs the pipeline.", None),
        declared("gitlab_url", "The GitLab server.", Some(text("https://gitlab.com"))),
        declared("branch", "The default branch, which must be protected.", Some(text("main"))),
        block("module", "bootstrap", attributes),
        block("output", "project_number", number),
    ]);
    if let Some(snowflake) = &environment.warehouse.snowflake {
        let earlier = project.environments.iter().take_while(|other| other.name != environment.name);
        let is_first = !earlier
            .flat_map(|other| &other.warehouse.snowflake)
            .any(|other| other.aws_account == snowflake.aws_account);
        blocks.push(declared("gitlab_project_path", "That project's path, like group/project.", None));
        let about = "False if the AWS account already has an OpenID Connect provider for the GitLab server.";
        blocks.extend(is_first.then(|| declared("creates_aws_provider", about, Some(true.into()))));
        blocks.extend(aws::bootstrap(environment, snowflake, is_first));
    }
    print(&blocks)
}

fn secrets<'a>(project: &Project, environment: &'a Environment) -> impl Iterator<Item = &'a String> {
    let mysql = project.tables.iter().any(|table| table.mysql.is_some()).then_some(&environment.mysql_secret);
    [&environment.secret, &environment.hash_secret].into_iter().chain(mysql)
}
