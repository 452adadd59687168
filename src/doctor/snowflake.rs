//! The checks of the bucket in S3, and of Snowflake's side.

use super::warehouse::{position, writable};
use super::{Checks, Found, Status, failed, ok};
use crate::diagnostic::Result;
use crate::sync::{Applied, Outbox, Session};

pub(super) fn check(session: &Session, outbox: &Outbox, checks: &mut Checks) {
    const AS_JOB: &str = "apply the generated Terraform, and run as the job's account";
    checks.add("staging", AS_JOB, session.staging().and_then(|storage| writable(session, &storage)));
    checks.add("bucket", AS_JOB, writable(session, &outbox.storage));
    checks.add("snowflake", "run the output `snowflake_sql`, and `alluvia deploy`", applied(session));
    if checks.0.iter().all(|check| check.status != Status::Failed) {
        checks.add("position", AS_JOB, position(session));
    }
}

fn applied(session: &Session) -> Result<Found> {
    match Applied::read(session)?.problem {
        Some(problem) => failed(format!("the table has stopped at {problem}"), "see ETL_AUDIT"),
        None => ok("the table is deployed, and can be read"),
    }
}
