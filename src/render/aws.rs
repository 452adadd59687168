//! What the Terraform roots of a Snowflake environment have of AWS.

use hcl::{Block, Expression};

use super::hcl::{block, filled, object, optional, output, text, variable};
use super::terraform::labels;
use crate::spec::{Environment, Snowflake};

pub(super) fn provider(snowflake: &Snowflake) -> Block {
    let accounts = Expression::from_iter([text(&snowflake.aws_account)]);
    block("provider", "aws", [("region", text(&snowflake.aws_region)), ("allowed_account_ids", accounts)])
}

pub(super) fn module(environment: &Environment, snowflake: &Snowflake) -> Block {
    let job = [("role", text(&snowflake.aws_role("job"))), ("google_id", output("jobs", "service_account_id"))];
    let reader = [
        ("role", text(&snowflake.aws_role("snowflake"))),
        ("external_id", text(&snowflake.external_id())),
        ("iam_user", optional(snowflake.iam_user.as_deref())),
    ];
    let attributes = [
        ("source", text("../modules/aws")),
        ("account", text(&snowflake.aws_account)),
        ("bucket", text(&snowflake.bucket)),
        ("topic", text(&snowflake.stem)),
        ("tags", labels(environment)),
        ("job_config", object(job)),
        ("snowflake_config", object(reader)),
    ];
    block("module", "aws", attributes)
}

fn sql_output(about: &str, sql: Expression) -> Block {
    block("output", "snowflake_sql", [("description", text(about)), ("value", sql)])
}

pub(super) fn job_user() -> Block {
    let sql = filled("snowflake/job_user.sql", object([("subject", output("jobs", "service_account_id"))]));
    sql_output("For an administrator to run in Snowflake once. It lets the jobs in.", sql)
}

/// With `creates_provider`, the environment is the first in its account.
pub(super) fn bootstrap(environment: &Environment, snowflake: &Snowflake, creates_provider: bool) -> [Block; 2] {
    let gitlab = [
        ("url", variable("gitlab_url")),
        ("project_path", variable("gitlab_project_path")),
        ("branch", variable("branch")),
        ("creates_provider", if creates_provider { variable("creates_aws_provider") } else { false.into() }),
    ];
    let roles = ["job", "snowflake"].iter().map(|kind| text(&snowflake.aws_role(kind))).collect();
    let attributes = [
        ("source", text("../../modules/aws_bootstrap")),
        ("account", text(&snowflake.aws_account)),
        ("tags", labels(environment)),
        ("gitlab_config", object(gitlab)),
        ("identity_config", object(["plan", "apply"].map(|kind| (kind, text(&snowflake.aws_role(kind)))))),
        (
            "managed_config",
            object([("bucket", text(&snowflake.bucket)), ("topic", text(&snowflake.stem)), ("roles", roles)]),
        ),
    ];
    let names = object([
        ("project", variable("gitlab_project_id")),
        ("issuer", variable("gitlab_url")),
        ("subject", output("aws_bootstrap", "subject")),
    ]);
    let about = "For an administrator to run in Snowflake once. Its last statement gives `iam_user`.";
    [block("module", "aws_bootstrap", attributes), sql_output(about, filled("snowflake.sql", names))]
}
