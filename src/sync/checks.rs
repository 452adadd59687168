//! What must still be true for a position to mean anything: the table, the source and the keys are the same.

use serde_json::Value;

use super::job::Session;
use super::levers::{Accept, Levers};
use super::state::State;
use crate::config::SyncMode;
use crate::diagnostic::{Error, Result};
use crate::position::{Origin, Position};
use crate::spec::{JobSpec, Table, Warehouse};
use crate::{figure, sql};

const APPLY: &str = "apply the generated Terraform, which alone owns the table";

fn qualified(JobSpec { warehouse, table, .. }: &JobSpec) -> String {
    format!("{}.{}.{}", warehouse.project, warehouse.dataset, table.name)
}

/// The landing table's metadata. Of one in Snowflake the job knows none: `deploy` and the procedure check it.
pub fn exists(session: &Session) -> Result<Value> {
    if session.outbox.is_some() {
        return Ok(Value::Null);
    }
    let spec = &session.job.spec;
    let live = session.bigquery.table(&spec.warehouse.dataset, &spec.table.name)?;
    live.ok_or_else(|| {
        Error::refused("no-table", format!("{} does not exist", qualified(spec)))
            .help(format!("if a rebuild has died, run `alluvia rebuild` again; else {APPLY}"))
    })
}

/// Compares the live table with the spec, and returns its creation time. An extra NULLABLE column is no mismatch, so
/// an apply does not stop a run that began before it.
pub fn landing_table(session: &Session, live: &Value) -> Result<String> {
    let Warehouse { snowflake, dataset, .. } = &session.job.spec.warehouse;
    if let Some(place) = snowflake {
        return Ok(format!("{} {}.{dataset}", place.account, place.database));
    }
    let (table, name) = (&session.job.spec.table, qualified(&session.job.spec));
    let fields = live["schema"]["fields"].as_array().map_or(&[][..], Vec::as_slice);
    let named = |field: &Value, name: &str| field["name"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name));

    let mut mismatches = Vec::new();
    for column in &table.columns {
        let spellings = [column.r#type.to_string(), sql::api_type(column.r#type)];
        match fields.iter().find(|field| named(field, &column.name)) {
            None => mismatches.push(format!("it lacks `{}`", column.name)),
            Some(field)
                if field["mode"] == "REPEATED" || !spellings.iter().any(|spelling| field["type"] == **spelling) =>
            {
                mismatches.push(format!("its `{}` is not {}", column.name, column.r#type));
            }
            Some(_) => {}
        }
    }
    for field in fields
        .iter()
        .filter(|field| field["mode"] == "REQUIRED" && !table.merge_key().any(|key| named(field, &key.name)))
    {
        mismatches.push(format!("its `{}` is REQUIRED", field["name"].as_str().unwrap_or_default()));
    }
    if live["timePartitioning"]["field"].as_str() != table.partition.as_ref().map(|partition| partition.column.as_str())
    {
        mismatches.push("it has another partition".to_owned());
    }
    if !live["timePartitioning"]["expirationMs"].is_null() {
        mismatches.push("its partitions expire".to_owned());
    }
    if !live["expirationTime"].is_null() {
        mismatches.push("it expires".to_owned());
    }
    if !mismatches.is_empty() {
        return Err(Error::refused(
            "table-mismatch",
            format!("{name} is not as the job's spec says: {}", mismatches.join(", ")),
        )
        .help(APPLY));
    }
    Ok(live["creationTime"].as_str().unwrap_or_default().to_owned())
}

/// Refuses to go on from a position that was reached with another table, source or key, unless the levers allow it.
pub fn continuity(state: &State, then: &Origin, now: &Origin, levers: &Levers) -> Result<()> {
    let restart = "run `sync --restart` to read the whole collection again";
    if then.hash_key.as_ref().zip(now.hash_key.as_ref()).is_some_and(|(then, now)| then != now) {
        let error = Error::refused(
            "hash-key-changed",
            "ALLUVIA_HASH_KEY is not the key that the table's hashes were made with",
        );
        return Err(error.help(format!("restore the old key, or {restart}")));
    }
    if then.key_form != now.key_form {
        let message = format!("the merge key was made of {}, and is now made of {}", then.key_form, now.key_form);
        return Err(Error::refused("key-changed", message).help(restart));
    }
    if then.table_created != now.table_created {
        let error = Error::refused("table-replaced", "the landing table is not the one that earlier runs loaded");
        levers.overrule(Accept::TableReplaced, error, &format!("{restart}; if it is a whole and current copy"))?;
    }
    // Between backfills, a full sync keeps no place in the source, and `$out` replaces a collection on every write.
    let keeps_place = now.mode != SyncMode::Full || state.position.backfill.is_some();
    if keeps_place && then.source != now.source {
        let error = Error::refused(
            "source-replaced",
            "the collection is not the one that earlier runs read: it was dropped, renamed or restored",
        );
        // A change stream's token belongs to the old collection.
        if now.mode == SyncMode::ChangeStream && levers.since.is_none() && !levers.repair {
            let advice = "if it has the same documents, run `reconcile --repair --accept source-replaced`";
            return Err(error.help(format!("{restart}; {advice}")));
        }
        levers.overrule(Accept::SourceReplaced, error, &format!("{restart}; if it has the same documents"))?;
    }
    let is_settled = now.mode == SyncMode::Once && state.position.backfill.is_none();
    if keeps_place && !is_settled && (then.mode, &then.cursor) != (now.mode, &now.cursor) && levers.since.is_none() {
        let error = Error::refused("mode-changed", "the position belongs to another sync mode or cursor");
        return Err(error.help(format!("{restart}, or `sync --since TIME` with a time before the last good run")));
    }
    Ok(())
}

/// Refuses a table that has fewer rows than the last run left, unless the levers allow it.
pub fn none_lost(table: &Table, state: &State, levers: &Levers) -> Result<()> {
    if state.shortfall() == 0 {
        return Ok(());
    }
    let (actual, left) = (figure::counted(state.actual_rows, "row"), figure::count(state.table_rows));
    let error = Error::refused("rows-missing", format!("the landing table has {actual}, but the last run left {left}"));
    if !table.outlives_source() {
        let advice = "run `reconcile --repair` to put them back; if they were removed on purpose";
        return levers.overrule(Accept::RowsMissing, error, advice);
    }
    let advice = "it keeps rows that the source no longer has, so restore it by time travel; to do without those";
    Levers { repair: true, ..levers.clone() }.overrule(Accept::RowsMissing, error, advice)
}

/// What the table was loaded from, once its backfill has ended.
pub fn backfilled(position: &Position) -> Result<&Origin> {
    position.origin.as_ref().filter(|_| position.backfill.is_none()).ok_or_else(|| {
        Error::refused("not-backfilled", "the table's backfill has not ended").help("run `alluvia sync` first")
    })
}
