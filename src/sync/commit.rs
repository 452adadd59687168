//! Takes a batch from its parts to the landing table. The counts must agree at every stage.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::guard::Inserts;
use super::job::Session;
use super::levers::Accept;
use super::{Run, deliver, guard, makes};
use crate::diagnostic::{Error, Result, Warning};
use crate::extract::Batch;
use crate::manifest::{self, Limit, Manifest};
use crate::position::{Position, Share};
use crate::row::Tally;
use crate::storage::Storage;
use crate::warehouse::{Parameter, Parts};
use crate::{figure, name, progress, sql};

/// A batch in a staging table of its own. The table and the parts are deleted when it is dropped. For Snowflake it
/// is only the parts.
pub(super) struct Staged {
    session: Session,
    pub folder: Storage,
    pub manifest: Manifest,
    /// A numbered manifest names the parts.
    pub is_kept: Cell<bool>,
    table: String,
    pub tally: Tally,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if self.is_kept.get() {
            return;
        }
        if self.session.outbox.is_none() {
            self.session.bigquery.discard_table(&self.session.job.spec.warehouse.work_dataset, &self.table);
        }
        self.folder.discard(manifest::FILE_NAME);
        self.manifest.parts.iter().for_each(|part| self.folder.discard(&part.path));
    }
}

/// merge.sql's parameters, which it describes.
#[derive(Clone, Copy, Default)]
pub(super) struct Merge {
    pub stale_before: i64,
    /// Set for a complete batch: how many rows may be found gone.
    pub max_deletes: Option<Limit>,
    pub distinct: bool,
    /// Run repair.sql instead, which takes none of these.
    pub repair: bool,
    /// In a load from a snapshot: a number for the plan, and the range.
    pub range: Option<(u32, usize)>,
}

impl Merge {
    /// A range as the column `_range` has it.
    pub fn label(range: Option<(u32, usize)>) -> String {
        range.map(|(plan, range)| format!("{plan:08x}/{range}")).unwrap_or_default()
    }
}

fn agree(stage: &str, found: u64, expected: u64) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let message =
        format!("{stage} has {}, where {} were expected", figure::counted(found, "row"), figure::count(expected));
    Err(Error::refused("count-mismatch", message).help("nothing of this batch was committed; run again"))
}

impl<'a> Run<'a> {
    pub(super) fn batch(&self) -> Batch<'a> {
        let Session { run_id, .. } = self.session;
        let folder =
            self.link.bucket().folder(&format!("parts/{}/{run_id}/{:04}", self.table.name, self.session.number()));
        Batch::new(self.encoder, folder, self.link.payloads(), run_id).watching()
    }

    pub(super) fn stage(&mut self, mut batch: Batch) -> Result<Staged> {
        progress::step(&format!("{}: loading {}", self.table.name, figure::counted(batch.rows, "row")));
        self.watch(&batch.tally)?;
        let session = self.session;
        let table = format!("{}_{}_{}", sql::staging_table(self.table), session.run_id, session.number());
        let staged = Staged {
            manifest: batch.finish()?,
            session: session.clone(),
            folder: batch.folder().clone(),
            table,
            is_kept: Cell::new(false),
            tally: batch.tally.clone(),
        };
        let Staged { folder, manifest, table, .. } = &staged;
        self.audit.count(|counts| counts.extracted += manifest.rows);
        agree("the manifest", manifest.rows, batch.rows)?;
        if session.outbox.is_some() {
            return Ok(staged);
        }
        session.on_staged("staging", table, &[])?;

        let load = |parts: Parts| {
            session.bigquery.load(&session.job_name("load"), &session.job.spec.warehouse.work_dataset, table, &parts)
        };
        let damaged = |path: &str| {
            Error::refused("damaged-part", format!("{} is missing, or is not as it was written", folder.url(path)))
                .help("nothing of this batch was committed; run again")
        };
        let mut loaded = 0;
        if folder.is_gcs() {
            for part in &manifest.parts {
                folder.size(&part.path)?.filter(|size| *size == part.bytes).ok_or_else(|| damaged(&part.path))?;
            }
            // A load job takes 10,000 URIs.
            for parts in manifest.parts.chunks(10_000) {
                loaded += load(Parts::Uris(parts.iter().map(|part| folder.url(&part.path)).collect()))?;
            }
        } else {
            for part in &manifest.parts {
                let content = folder.get(&part.path)?.filter(|content| name::sha256(content) == part.sha256);
                loaded += load(Parts::Upload(content.ok_or_else(|| damaged(&part.path))?))?;
            }
        }
        self.audit.count(|counts| counts.loaded += loaded);
        agree("the load job", loaded, manifest.rows)?;
        Ok(staged)
    }

    /// Tries once to apply the batch and move to `position`. Returns false if another run has moved the state.
    pub(super) fn merge(&mut self, staged: &Staged, merge: Merge, mut position: Position) -> Result<bool> {
        if self.state.erased > self.link.erased.count {
            let message = "a document was erased during the run, and this batch may hold it";
            return Err(Error::outside("erased-meanwhile", message).help("run again"));
        }
        makes::mixed(self.table, &self.link.origin, &mut position);
        position.versioned &= self.table.has_versions();
        let committed = match &self.session.outbox {
            Some(outbox) => self.deliver(outbox, staged, merge, position)?,
            None => self.run_merge(staged, merge, position)?,
        };
        if committed {
            self.merged = true;
            self.audit.count(|counts| counts.misfits += staged.tally.with_misfits);
            for (column, count) in &staged.manifest.misfits {
                *self.misfits.entry(column.clone()).or_default() += count;
            }
        }
        Ok(committed)
    }

    fn run_merge(&mut self, staged: &Staged, merge: Merge, position: Position) -> Result<bool> {
        let (mut passed_over, max_deletes) = (0, merge.max_deletes.map_or(0, |limit| limit.of(self.state.live_rows)));
        progress::step(&format!("{}: merging {}", self.table.name, figure::counted(staged.manifest.rows, "row")));
        let (session, audit) = (self.session, self.audit);
        let swapped = self.state.swap(session, position, |mut parameters| {
            parameters.push(("staged_rows", staged.manifest.rows.into()));
            if !merge.repair {
                parameters.extend([
                    ("distinct", Parameter::Flag(merge.distinct)),
                    ("stale_before", Parameter::Integer(merge.stale_before)),
                    ("complete", Parameter::Flag(merge.max_deletes.is_some())),
                    ("max_deletes", max_deletes.into()),
                ]);
                parameters
                    .extend(self.table.mysql.as_ref().map(|_| ("range", Parameter::Text(Merge::label(merge.range)))));
            }
            let step = if merge.repair { "repair" } else { "merge" };
            let rows = session.on_staged(step, &staged.table, &parameters)?.rows;
            let row = rows.first().ok_or_else(|| Error::outside("bigquery", format!("{step}.sql gave no counts")))?;
            let mut counts = audit.counts();
            let stages = [
                ("superseded", &mut counts.superseded),
                ("unchanged", &mut counts.unchanged),
                ("inserted", &mut counts.inserted),
                ("updated", &mut counts.updated),
                ("deleted", &mut counts.deleted),
            ];
            stages.into_iter().try_for_each(|(column, count)| row.number::<u64>(column).map(|rows| *count += rows))?;
            audit.count(|own| *own = counts);
            passed_over = row.number("passed_over").unwrap_or(0);
            row.number("table_rows").map(Some)
        });
        let committed = swapped.map_err(|error| self.refusal(error, max_deletes))?;
        self.passed_over += if committed { passed_over } else { 0 };
        Ok(committed)
    }

    /// The guard's own error, if one of merge.sql's assertions is what failed.
    fn refusal(&self, error: Error, max_deletes: u64) -> Error {
        let failed = |code: &str| error.message.contains(&format!("{code}: "));
        let refused = |code, message: &str, help: &str| {
            Error::refused(code, message).help(format!("nothing of this batch was committed; {help}"))
        };
        if failed("mass-delete") {
            let (limit, live) = (figure::count(max_deletes), figure::counted(self.state.live_rows, "row"));
            let message = format!("more than {limit} of the table's {live} are gone from the source");
            refused(
                "mass-delete",
                &message,
                "check that this is the right source; if so, run once with `sync --accept mass-delete`",
            )
        } else if failed("rows-missing") {
            refused("rows-missing", "the landing table lost rows during the run", "run `reconcile --repair`")
        } else if failed("count-mismatch") {
            refused(
                "count-mismatch",
                "the staging table or the MERGE does not have the rows of the manifest",
                "run again",
            )
        } else if failed("duplicate-key") {
            refused("duplicate-key", "the landing table holds a document twice", "run `reconcile --level ids --repair`")
        } else if failed("repeated-id") {
            refused(
                "repeated-id",
                "two documents have the same `_id`, and would be one row",
                "give each an `_id` of its own",
            )
        } else {
            error
        }
    }

    /// Stages a batch of changes, has the guard judge it, and applies it. `next` moves the position past it.
    pub(super) fn commit_changes(
        &mut self,
        batch: Batch,
        merge: Merge,
        next: impl FnOnce(&mut Position),
    ) -> Result<bool> {
        let staged = self.stage(batch)?;
        let mut position = self.state.position.clone();
        self.guard(&staged, merge, &mut position.suspicion)?;
        next(&mut position);
        self.merge(&staged, merge, position)
    }

    pub(super) fn guard(&self, staged: &Staged, merge: Merge, suspicion: &mut BTreeMap<String, Share>) -> Result<()> {
        if staged.tally.documents == 0 {
            return Ok(());
        }
        if self.levers.accepts(Accept::NullGuard) || !guard::has_doubts(self.table, &staged.tally) {
            suspicion.clear();
            return Ok(());
        }
        let counts = match self.session.outbox {
            Some(_) => deliver::counts(self.table, &staged.tally),
            None => (self.session.on_staged("guard", &staged.table, &[])?.rows.pop())
                .ok_or_else(|| Error::outside("bigquery", "guard.sql gave no counts"))?,
        };
        let inserts = match merge {
            Merge { repair: true, .. } => Inserts::Any,
            Merge { stale_before: 1.., .. } => Inserts::OfOneRange,
            _ if self.session.outbox.is_some() => Inserts::Any,
            _ => Inserts::New,
        };
        self.heed(guard::changes(self.table, &counts, inserts, suspicion)?)
    }

    /// A masked field that has gone may have come back under a name that is not masked. Any other is NULL in the view.
    fn watch(&mut self, tally: &Tally) -> Result<()> {
        for (path, finding, is_sure) in guard::vanished(self.table, tally) {
            let is_masked = self.table.exclude.iter().chain(&self.table.hash).any(|mask| mask.covers(path));
            if is_masked && is_sure {
                let advice = "nothing of this batch was loaded. If it was renamed, run `alluvia sample` and mask its new path; if not";
                self.levers.overrule(
                    Accept::MaskGuard,
                    Error::refused("mask-guard", format!("the masked field {finding}")),
                    advice,
                )?;
            } else if is_masked || is_sure {
                let message = format!("{finding}; if it was renamed, run `alluvia sample`");
                self.warnings.retain(|warning| !warning.message.starts_with(&path.inline()));
                self.warnings.push(Warning::about(&self.table.key, "vanished-field", message));
            }
        }
        Ok(())
    }

    pub(super) fn heed(&self, verdict: Option<Error>) -> Result<()> {
        verdict.map_or(Ok(()), |refusal| self.levers.overrule(Accept::NullGuard, refusal, guard::ADVICE))
    }

    /// How many rows a complete read of `documents` may find gone.
    pub(super) fn max_deletes(&self, documents: u64) -> Limit {
        match self.levers.accepts(Accept::MassDelete) {
            true => Limit::rows(i64::MAX as u64),
            false => self.table.guard.max_deletes(documents),
        }
    }
}
