//! What the tables cost in the warehouse, by arithmetic on their profiles.

use serde::Serialize;

use crate::config::{History, Prices, SyncMode, Target};
use crate::spec::{Environment, Job, Project, Table};

const GIB: f64 = (1u64 << 30) as f64;
/// Of a row: its key, its hash and its partition column, which a MERGE reads to find it.
const KEY_BYTES: u64 = 100;
/// merge.sql has about this many statements that read a table, and each is billed for 10 MiB or more.
const LEAST_BYTES: u64 = 10 * (10 << 20);

/// Snowflake bills a warehouse from its start until it has been idle for a minute. An X-Small takes a credit an hour.
const WAKING_HOURS: f64 = 2.0 / 60.0;

/// Dollars in 30 days.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub struct Estimate {
    pub bytes: u64,
    pub storage: f64,
    /// If only documents of the last 30 days change; in Snowflake, if all tables share each start of the warehouse.
    pub merge: f64,
    /// If the changes reach every partition; in Snowflake, if none do.
    pub merge_at_most: f64,
}

impl Estimate {
    fn of(table: &Table, job: &Job, prices: Prices, all: &[Job]) -> Self {
        let volume = table.volume;
        let storage = volume.bytes as f64 / GIB * prices.storage_per_gib_month;
        if table.target == Target::Snowflake {
            let alone = job.syncs as f64 * WAKING_HOURS * prices.credit;
            let (most, sum) = all.iter().fold((0, 0), |(most, sum), own| (own.syncs.max(most), sum + own.syncs));
            return Self {
                bytes: volume.bytes,
                storage,
                merge: alone * most as f64 / sum.max(1) as f64,
                merge_at_most: alone,
            };
        }
        let staged = if table.sync.mode == SyncMode::Full { volume.bytes } else { 0 };
        let merge = |rewritten: u64| {
            let rewritten = if table.history == History::Append { 0 } else { rewritten };
            let bytes =
                [volume.documents.saturating_mul(KEY_BYTES), staged, rewritten, LEAST_BYTES].map(|bytes| bytes as f64);
            bytes.iter().sum::<f64>() / GIB / 1024.0 * job.syncs as f64 * prices.query_per_tib
        };
        Self { bytes: volume.bytes, storage, merge: merge(volume.recent_bytes), merge_at_most: merge(volume.bytes) }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            storage: self.storage + other.storage,
            merge: self.merge + other.merge,
            merge_at_most: self.merge_at_most + other.merge_at_most,
        }
    }
}

#[derive(Serialize)]
pub struct Cost {
    pub environments: Vec<EnvironmentCost>,
    pub prices: Prices,
    pub assumptions: Vec<String>,
}

#[derive(Serialize)]
pub struct EnvironmentCost {
    pub environment: String,
    /// At today's prices. None if the environment is new.
    pub before: Option<Estimate>,
    pub after: Estimate,
    /// The dearest first.
    pub tables: Vec<TableCost>,
}

#[derive(Serialize)]
pub struct TableCost {
    pub table: String,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl Cost {
    pub fn new(base: Option<&Project>, project: &Project) -> Self {
        let prices = project.prices;
        let tables = |project: &Project, environment: &Environment| {
            let each = project.tables.iter().zip(&environment.jobs);
            Vec::from_iter(each.map(|(table, job)| TableCost {
                table: table.name.to_string(),
                estimate: Estimate::of(table, job, prices, &environment.jobs),
            }))
        };
        let total = |tables: &[TableCost]| tables.iter().fold(Estimate::default(), |sum, own| sum.plus(own.estimate));
        let environments = project.environments.iter().map(|environment| {
            let old = base.and_then(|base| {
                Some(tables(base, base.environments.iter().find(|old| old.name == environment.name)?))
            });
            let mut tables = tables(project, environment);
            let after = total(&tables);
            tables.sort_by(|a, b| b.estimate.merge.total_cmp(&a.estimate.merge));
            EnvironmentCost {
                environment: environment.name.to_string(),
                before: old.as_deref().map(total),
                after,
                tables,
            }
        });
        let mut assumptions = vec![
            "Each environment has as many documents as the sampled source, and every scheduled sync finds changes.".to_owned(),
            "A MERGE is billed for the whole of each partition that it changes: those of the last 30 days, or at most all. An append changes none.".to_owned(),
            format!(
                "On demand, {} dollars for a TiB queried and {} for a GiB stored for a month; [prices] in alluvia.toml changes that.",
                prices.query_per_tib, prices.storage_per_gib_month
            ),
            "Backfills, reconciles, older versions, kept tables, Cloud Run, traffic and readers' queries are not counted.".to_owned(),
        ];
        if project.target == Target::Snowflake {
            assumptions[1] = "A sync's manifest keeps an X-Small warehouse up for two minutes, which all tables share, or at most none.".to_owned();
            assumptions[2] = format!(
                "{} dollars for a credit and {} for a GiB stored for a month; [prices] in alluvia.toml changes that.",
                prices.credit, prices.storage_per_gib_month
            );
        }
        Self { environments: environments.collect(), prices, assumptions }
    }
}
