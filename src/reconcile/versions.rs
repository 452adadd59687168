//! The source knows only a document's current version. The older ones can only be checked against each other.

use crate::diagnostic::{Error, Result};
use crate::sync::{Accept, Levers, Rewriter, Session, State};
use crate::{figure, quote};

/// Fails if the versions of some document have a gap, an overlap or a wrong flag, unless the levers have them mended.
pub(super) fn check(session: &Session, levers: &Levers, rewriter: Option<&mut Rewriter>) -> Result<()> {
    // The next sync makes versions of the rows.
    if !State::read(session)?.position.versioned {
        return Ok(());
    }
    let Some(refusal) = broken(session)? else { return Ok(()) };
    let advice = "restore the table by time travel; to end each version where the next begins";
    Levers { repair: true, ..levers.clone() }.overrule(Accept::BrokenHistory, refusal, advice)?;
    rewriter.map_or(Ok(()), Rewriter::mend_versions)?;
    broken(session)?.map_or(Ok(()), |refusal| Err(refusal.help("two of them begin at one time; delete one")))
}

fn broken(session: &Session) -> Result<Option<Error>> {
    let rows = session.bookkeep("check_versions", &[])?.rows;
    let row = rows.first().ok_or_else(|| Error::outside("bigquery", "the check of the versions gave no count"))?;
    let (broken, example) = (row.number("broken")?, quote::inline(row.text("example").unwrap_or_default()));
    let message = format!(
        "a gap, an overlap or a wrong flag is in {}, as in those of the id {example}",
        figure::counted(broken, "version")
    );
    Ok((broken > 0).then(|| Error::refused("broken-history", message)))
}
