//! A table's runs on Cloud Run: what each does, when, and at what size.

use std::collections::HashMap;

use super::Table;
use crate::base::{Error, Result};
use crate::model::config::{self, Collection, ConfigFile, History, Key, Memory, OptionalSchedule, Sizing, SyncMode};

pub(super) const HOURLY: &str = "0 * * * *";

/// The slowest that a task is expected to read and load BSON.
pub const SLOW_BYTES_PER_SECOND: u64 = 2 << 20;

pub(super) const DEFAULT_TIMEOUT_SECONDS: i64 = 6 * 3600;

/// One command on a table, and its schedule.
#[derive(Clone, Debug)]
pub struct Run {
    pub kind: &'static str,
    /// The name of the Cloud Run job, which other tables share.
    pub job: String,
    /// None for the sync of a table that is loaded once, or streamed.
    pub schedule: Option<String>,
    pub arguments: &'static [&'static str],
    pub tasks: u32,
}

/// A table's runs, and the settings that they share.
#[derive(Clone, Debug)]
pub struct Job {
    /// The sync is the first.
    pub runs: Vec<Run>,
    pub cpu: u32,
    pub memory: Memory,
    pub tasks: u32,
    pub timeout_seconds: i64,
    pub batch_bytes: u64,
    pub is_streamed: bool,
    /// The longest time between two syncs, or a stream's freshness.
    pub interval_seconds: u64,
    pub stale_seconds: u64,
    /// In bytes a second.
    pub read_rate: Option<u64>,
}

/// The Cloud Run worker pool that runs an environment's streams.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    pub cpu: u32,
    pub memory: Memory,
}

impl Pool {
    /// It is as large as the largest of its tables' jobs, and has some more memory for each table.
    pub(super) fn of(name: String, jobs: &[Job]) -> Option<Self> {
        let streamed = || jobs.iter().filter(|job| job.is_streamed);
        let (cpu, Memory(largest)) = (streamed().map(|job| job.cpu).max()?, streamed().map(|job| job.memory).max()?);
        let memory = (largest + streamed().count() as u32 / 8 * 256).min(4096 * cpu);
        Some(Self { name, cpu, memory: Memory(memory) })
    }
}

/// Returns how old a table's view may be in an environment, in seconds, if it is streamed there.
pub fn freshness(table: &Table, collection: &Collection, environment: &config::Environment) -> Option<u64> {
    collection.freshness.or(environment.freshness).filter(|_| table.may_stream).map(|freshness| freshness.0 as u64)
}

/// The run that folds a table's log into it.
pub const COMPACT: &str = "compact";

/// The run that checks for a stale table. Cloud Scheduler starts it even with Composer, in case Composer is down.
pub const WATCH: &str = "watch";

/// Returns how much BSON goes into a batch that is merged with the loaded rows.
///
/// Each MERGE may be billed for the whole table, so batches of a fixed size would make the bill of a large change
/// quadratic. A batch is therefore a sixteenth of the collection. A backfill's range is half of that, and even a slow
/// task must finish one within its timeout.
pub fn merge_bytes(source_bytes: u64, batch_bytes: u64, task_read_rate: Option<u64>, timeout_seconds: u64) -> u64 {
    let slowest = task_read_rate.unwrap_or(u64::MAX).min(SLOW_BYTES_PER_SECOND);
    (source_bytes / 16).min(slowest * timeout_seconds * 3 / 2).max(batch_bytes)
}

/// Returns the minute of the hour at which each table syncs by default. Cloud Run limits the runs that start in one
/// minute, so it depends on the table's name. Tables that `references` links start together, to keep their order.
pub(super) fn sync_minutes(tables: &[Table]) -> Vec<u64> {
    let mut hashes: HashMap<_, _> = tables.iter().map(|table| (&table.name, spread(table))).collect();
    let links = || tables.iter().flat_map(|table| table.references.iter().map(move |other| [&table.name, other]));
    while let Some(pair) = links().find(|[one, other]| hashes[one] != hashes[other]) {
        let least = hashes[pair[0]].min(hashes[pair[1]]);
        hashes.extend(pair.map(|name| (name, least)));
    }
    tables.iter().map(|table| hashes[&table.name] / 150 % 60).collect()
}

fn spread(table: &Table) -> u64 {
    xxhash_rust::xxh3::xxh3_64(table.name.as_bytes())
}

/// Returns the kind, schedule and arguments of each of a table's runs.
pub(super) fn schedules(
    table: &Table,
    collection: &Collection,
    environment: &config::Environment,
    sync_minute: u64,
) -> impl Iterator<Item = (&'static str, Option<String>, &'static [&'static str])> {
    // Spread the tables over the night, so that they do not all read the source at once.
    let spread = spread(table);
    let (minute, hour) = (5 + spread % 5 * 10, spread / 50 % 3);
    let or_default = |typed: &Option<OptionalSchedule>, default| {
        typed.as_ref().map_or(default, |typed| typed.0.as_ref().map(ToString::to_string))
    };
    // Composer starts an environment's syncs from one DAG, and limits how many run at once.
    let hourly = if environment.composer.is_some() { HOURLY.to_owned() } else { format!("{sync_minute} * * * *") };
    let sync = collection.schedule.as_deref().or(environment.schedule.as_deref()).unwrap_or(&hourly);
    // A watermark misses deletes and late writes by design, so those are repaired, and are no cause for an alert.
    let is_watermark = table.sync.mode == SyncMode::Watermark;
    // In an append-only table, a person must decide whether a changed row is rewritten.
    let repairs_rows = is_watermark && table.history != History::Append;
    let ids = &["reconcile", "--scheduled", "--level", "ids", "--repair"];
    let rows = &["reconcile", "--scheduled", "--level", "rows", "--repair"][..if repairs_rows { 5 } else { 4 }];
    let daily = is_watermark.then(|| format!("{minute} {hour} * * *"));
    let repeats = table.sync.mode != SyncMode::Once;
    let weekly = repeats.then(|| format!("{minute} {} * * 0", hour + 4));
    let runs: [(_, _, &[&str]); 5] = [
        (
            "sync",
            (repeats && freshness(table, collection, environment).is_none()).then(|| sync.to_owned()),
            &["sync", "--scheduled"],
        ),
        (COMPACT, table.has_log().then(|| format!("{minute} {hour} * * *")), &["compact"]),
        ("ids", or_default(&collection.reconcile.ids, daily), ids),
        ("rows", or_default(&collection.reconcile.rows, weekly), rows),
        (WATCH, repeats.then(|| format!("{minute} * * * *")), &["status", "--check"]),
    ];
    runs.into_iter().filter(|(kind, schedule, _)| *kind == "sync" || schedule.is_some())
}

/// Resolves a job's size. `layers` are the sizings that apply, highest priority first, each with its config key.
pub(super) fn job(
    file: &ConfigFile,
    mut runs: Vec<Run>,
    collection: &Collection,
    layers: [(&Sizing, Key); 2],
    freshness: Option<u64>,
    intervals: &mut HashMap<String, u64>,
) -> Result<Job> {
    fn first<T>(layers: &[(&Sizing, Key)], get: fn(&Sizing) -> Option<T>) -> Option<(T, Key)> {
        layers.iter().find_map(|(sizing, key)| Some((get(sizing)?, key.then("sizing"))))
    }
    let refuse = |key: Key, message: String| Err(file.point(&key, Error::input("invalid-override", message)));

    // Cloud Run's CPU counts, with the least and the most memory for each, in MiB.
    const SHAPES: [(u32, u32, u32); 5] =
        [(1, 512, 4096), (2, 512, 8192), (4, 2048, 16384), (6, 4096, 24576), (8, 4096, 32768)];
    let (cpu, least, most) = match first(&layers, |sizing| sizing.cpu) {
        None => SHAPES[0],
        Some((cpu, key)) => match SHAPES.into_iter().find(|shape| shape.0 == cpu) {
            Some(shape) => shape,
            None => return refuse(key.then("cpu"), "a Cloud Run job has 1, 2, 4, 6 or 8 CPUs".to_owned()),
        },
    };
    let memory = match first(&layers, |sizing| sizing.memory) {
        Some((Memory(memory), key)) if !(least..=most).contains(&memory) => {
            let message = format!("with cpu = {cpu}, Cloud Run allows {} to {} of memory", Memory(least), Memory(most));
            return refuse(key.then("memory"), message);
        }
        given => given.map_or(Memory(least), |(memory, _)| memory),
    };
    let tasks = match first(&layers, |sizing| sizing.tasks) {
        Some((0 | 10_001.., key)) => return refuse(key.then("tasks"), "a Cloud Run job has 1 to 10,000 tasks".into()),
        given => given.map_or(1, |(tasks, _)| tasks),
    };
    let timeout_seconds =
        first(&layers, |sizing| sizing.timeout).map_or(DEFAULT_TIMEOUT_SECONDS, |(timeout, _)| timeout.0);
    let cached =
        |schedule: &String| *intervals.entry(schedule.clone()).or_insert_with(|| config::longest_gap(schedule));
    let interval_seconds = freshness.or(runs[0].schedule.as_ref().map(cached)).unwrap_or(0);
    // A new revision of the pool may take two minutes to connect.
    let stale_seconds = freshness.map_or(2 * interval_seconds + 3600, |freshness| freshness + freshness.max(120));
    // A snapshot belongs to one connection, so tasks cannot share it.
    let tasks = if collection.from.features().loads_from_snapshot { 1 } else { tasks };
    runs.iter_mut().filter(|run| ![WATCH, COMPACT].contains(&run.kind)).for_each(|run| run.tasks = tasks);
    Ok(Job {
        is_streamed: freshness.is_some(),
        stale_seconds: collection.stale_after.map_or(stale_seconds, |lag| lag.0 as u64),
        read_rate: first(&layers, |sizing| sizing.read_rate).map(|(rate, _)| rate.0),
        interval_seconds,
        runs,
        cpu,
        memory,
        tasks,
        timeout_seconds,
        batch_bytes: first(&layers, |sizing| sizing.batch).map_or(1 << 30, |(batch, _)| batch.0),
    })
}
