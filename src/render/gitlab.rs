//! The GitLab pipeline: check, review, validate, plan, gate, and apply in the order of promotion.

use serde_json::json;

use crate::config::{RELEASE, State, Target, Tool};
use crate::quote::string;
use crate::spec::{Environment, Project};
use crate::template;

pub(super) fn pipeline(project: &Project) -> String {
    let pipeline = &project.pipeline;
    let directory = pipeline.directory.as_deref().unwrap_or(".");
    let own = |path: &str| string(&if directory == "." { path.to_owned() } else { format!("{directory}/{path}") });
    let generated = |path: &str| own(&format!("generated/{path}"));
    let rebuilt = Vec::from_iter(project.tables.iter().filter(|table| table.rebuild).map(|table| &*table.name));
    let (command, tool_image) = match pipeline.tool {
        Tool::Terraform => ("terraform", "hashicorp/terraform:1.15"),
        Tool::OpenTofu => ("tofu", "ghcr.io/opentofu/opentofu:1.11"),
    };
    // The job's variables for acting as one of the bootstrap's accounts. The project's own CI/CD variables win over them.
    let identity = |environment: &Environment, kind| {
        let provider = |number| {
            format!(
                "projects/{number}/locations/global/workloadIdentityPools/{}/providers/gitlab",
                environment.own_name()
            )
        };
        Vec::from_iter(environment.project_number.into_iter().flat_map(|number| {
            let account = environment.email(&environment.pipeline_account(kind));
            let in_aws = environment.warehouse.snowflake.iter().filter(move |_| kind != "run");
            let in_aws = in_aws.map(move |own| format!("ALLUVIA_AWS_ROLE: {}", string(&own.role_arn(kind))));
            [
                format!("ALLUVIA_IDENTITY_PROVIDER: {}", string(&provider(number))),
                format!("ALLUVIA_SERVICE_ACCOUNT: {}", string(&account)),
            ]
            .into_iter()
            .chain(in_aws)
        }))
    };
    let drift = project.environments.iter().rfind(|own| pipeline.drift.as_ref().is_none_or(|name| own.name == *name));
    let environments = project.environments.iter().enumerate().map(|(place, environment)| {
        let name = &environment.name;
        json!({
            "name": name,
            "state": format!("alluvia-{name}"),
            "audience": environment.warehouse.snowflake.as_ref().map(|own| string(&crate::sql::snowflake::audience(own))),
            "manual": environment.manual,
            "after": place.checked_sub(1).map(|before| &project.environments[before].name),
            "plan": generated(&format!("{name}/plan.tfplan")),
            "plan_json": generated(&format!("{name}/plan.tfplan.json")),
            "widget": generated(&format!("{name}/plan.tfplan.counts")),
            "as_plan": identity(environment, "plan"),
            "as_apply": identity(environment, "apply"),
            "as_run": identity(environment, "run"),
            "image": (environment.project_number.is_some() && environment.has_default_image).then(|| string(&environment.image)),
            "lock": generated(&format!("{name}/.terraform.lock.hcl")),
        })
    });
    let context = json!({
        "include": generated("gitlab-ci.yml"),
        "directory": string(directory),
        "review": own("alluvia-review.md"),
        "code_quality": own("alluvia-code-quality.json"),
        "patch": own("alluvia-drift.patch"),
        "rebuilt": rebuilt.join(" "),
        // A job cannot need one of a later stage.
        "plan_stage": if rebuilt.is_empty() { "test" } else { "deploy" },
        "snowflake": project.target == Target::Snowflake,
        // The job that ends an environment's deployment.
        "last": if project.target == Target::Snowflake { "deploy" } else { "apply" },
        "command": command,
        "tool_image": string(tool_image),
        "image": string(&pipeline.image.as_ref().map_or(format!("$CI_REGISTRY_IMAGE/alluvia:{RELEASE}"), |image| image.at(RELEASE))),
        "applies": pipeline.state != State::Caller,
        "state_in_gitlab": pipeline.state == State::GitLab,
        "drift": drift.map(|environment| json!({ "name": environment.name, "as_run": identity(environment, "run") })),
        "environments": environments.collect::<Vec<_>>(),
    });
    template::render("gitlab/gitlab-ci.yml", &context)
}
