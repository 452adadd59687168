//! What the jobs are billed for, by tests/rig/meter.py, and what they ask of the source. A row stands for a million.

use std::fs;

use bson::{Document, doc};
use serde_json::Value;

use crate::support::bigquery::query;
use crate::support::pipeline::{Pipeline, finish, found, thing, written};
use crate::support::stall::{forget_heartbeat, killed, stalled};
use crate::support::stream::Stream;
use crate::support::{Project, changes, dump, gcs_root, object_id};

const SCALE: u64 = 1_000_000;
const TIB: f64 = (1u64 << 40) as f64;

/// A thousand of these stand for 1 TiB. They are a day apart, and so in several partitions.
fn order(n: u32) -> Document {
    let mut order = thing(24 * n);
    order.insert("n", n);
    order.insert("text", "word ".repeat(155));
    order
}

fn metered(name: &'static str, config: &str, documents: u32) -> Pipeline {
    let _ = fs::remove_file(gcs_root().join("bills").join(name));
    Pipeline::new(name, config, (0..documents).map(order))
}

/// The lines of the bill since the last call.
fn bill(pipeline: &Pipeline) -> Vec<Value> {
    let file = gcs_root().join("bills").join(pipeline.name);
    let lines = Vec::from_iter(
        fs::read_to_string(&file).unwrap().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    fs::remove_file(file).unwrap();
    assert!(lines.iter().all(|line| line["cap"].is_u64() || line["job"].is_null()), "a query has no cap: {lines:?}");
    lines
}

fn dollars(lines: &[Value]) -> f64 {
    let total = |key| lines.iter().filter_map(|line| line[key].as_f64()).sum::<f64>() / TIB;
    total("queried") * 6.25 + total("read") * 1.1 + total("appended") * 1024.0 * 0.025
}

fn count(lines: &[Value], step: &str) -> usize {
    lines.iter().filter(|line| line["job"].as_str().is_some_and(|id| id.contains(&format!("_{step}_")))).count()
}

/// Makes the project's one collection, as sampled, this many times as large.
fn enlarge(project: &Project, documents: u32, times: u64) {
    let [old, new] = [1, times].map(|times| format!("\"documents\": {}", u64::from(documents) * times));
    project.replace("schemas/things.json", &old, &new);
}

/// Returns the dollars for the backfill, a sync that inserts, one that updates everywhere, and a reconcile.
fn jobs_within_the_plan(name: &'static str, documents: u32) -> [f64; 4] {
    let pipeline = metered(name, "sizing.batch = \"64Ki\"", documents);
    pipeline.sync(&[]);
    let backfill = bill(&pipeline);
    assert!(count(&backfill, "insert") as u32 >= documents / 40 && count(&backfill, "merge") == 0, "{backfill:?}");
    pipeline.source.insert("things", [order(documents)]);
    assert_eq!(written(&pipeline.sync(&[])), [1, 0, 0]);
    let inserting = dollars(&bill(&pipeline));
    pipeline.update(doc! { "n": { "$mod": [100, 0] } }, doc! { "$set": { "status": "sent" } });
    pipeline.sync(&[]);
    let updating = dollars(&bill(&pipeline));
    assert_eq!(found(&pipeline.reconcile(&[], 0))[0], u64::from(documents) + 1);
    let reconcile = bill(&pipeline);
    assert_eq!(reconcile.iter().filter(|line| line["read"].is_u64()).count(), 1, "the table is read once");
    pipeline.check(0);
    let (backfill, reconcile, watch) = (dollars(&backfill), dollars(&reconcile), dollars(&bill(&pipeline)));

    enlarge(&pipeline.project, documents, SCALE);
    pipeline.project.replace("alluvia.toml", "sizing.batch = \"64Ki\"", "");
    pipeline.project.append("[prices]\ncpu_per_hour = 0\nmemory_per_gib_hour = 0");
    let plan = pipeline.project.run(&["plan", "--format", "json"]).ok().json();
    let estimate = &plan["cost"]["environments"][0]["after"];
    let bills = [
        ("once", backfill),
        ("merge", 720.0 * inserting),
        ("merge", 720.0 * updating),
        ("reconcile", 4.0 * reconcile + 720.0 * watch),
    ];
    for (key, metered) in bills {
        let [least, most] = [key, &format!("{key}_at_most")].map(|key| estimate[key].as_f64().unwrap());
        println!("{documents} million rows, {key}: ${metered:.2}, in ${least:.2} to ${most:.2}");
        assert!((least..=most).contains(&metered), "{key}: {metered} is not from {least} to {most}");
    }
    [backfill, inserting, updating, reconcile]
}

#[test]
fn ten_times_the_size_costs_ten_times_as_much_and_the_plan_holds_every_bill() {
    let small = jobs_within_the_plan("metered_1000000_small", 100);
    let large @ [backfill, inserting, updating, _] = jobs_within_the_plan("metered_1000000_large", 1000);
    for (small, large) in small.into_iter().zip(large) {
        assert!((7.0..12.0).contains(&(large / small)), "{small} became {large}");
    }
    assert!(backfill < 10.0 && inserting < updating / 8.0, "{large:?}");
}

#[test]
fn with_a_log_a_sync_is_billed_for_its_own_rows_and_the_plan_holds_the_months_bill() {
    let pipeline = metered("metered_1000000_logged", "write = \"log\"", 1000);
    pipeline.sync(&[]);
    bill(&pipeline);
    // A day's changes: one document in a hundred, in every partition.
    pipeline.update(doc! { "n": { "$mod": [100, 0] } }, doc! { "$set": { "status": "sent" } });
    pipeline.sync(&[]);
    let rows = dollars(&bill(&pipeline));
    // One more, for what a sync costs besides its rows.
    pipeline.delete(doc! { "n": 1 });
    pipeline.sync(&[]);
    let each = dollars(&bill(&pipeline));
    pipeline.project.run(&["compact"]).ok();
    let monthly = |syncs: f64, compaction: f64| 30.0 * (rows + compaction) + syncs * each;
    let compaction = dollars(&bill(&pipeline));
    let (hourly, each_minute) = (monthly(720.0, compaction), monthly(43_200.0, compaction));
    println!("a compaction ${compaction:.2}; a month ${hourly:.0} hourly, and ${each_minute:.0} each minute");

    enlarge(&pipeline.project, 1000, SCALE);
    let cost =
        pipeline.project.run(&["plan", "--format", "json"]).ok().json()["cost"]["environments"][0]["tables"][0].take();
    let [least, most] = ["merge", "merge_at_most"].map(|key| cost[key].as_f64().unwrap());
    assert!((least..most).contains(&hourly) && each_minute < 490.0, "{hourly} and {each_minute} in {cost}");
}

#[test]
fn a_stream_costs_a_daily_compaction_and_a_reader_pays_for_the_log_and_the_keys() {
    let name = "metered_1000000_streamed";
    let pipeline = metered(name, "freshness = \"1m\"", 1000);
    let stream = Stream::start(&pipeline);
    bill(&pipeline);
    pipeline.update(doc! { "n": { "$mod": [100, 0] } }, doc! { "$set": { "status": "sent" } });
    stream.until(|| query(&format!("SELECT 1 FROM {name}.things__log WHERE _id_type != 'position'")).len() == 10);
    drop(stream);
    let appends = bill(&pipeline);
    assert!(appends.iter().all(|line| line["appended"].is_u64()), "{appends:?}");
    pipeline.check(0);
    let watch = dollars(&bill(&pipeline));
    let size = |sql: &str| query(sql)[0]["size"].as_f64().unwrap() * SCALE as f64 / TIB * 6.25;
    let of_log = size(&format!(
        "SELECT SUM(LENGTH(_id) + LENGTH(_id_type) + LENGTH(_payload) + 22) AS size FROM {name}.things__log"
    ));
    let of_keys = size(&format!("SELECT SUM(LENGTH(_id) + LENGTH(_id_type) + 4) AS size FROM {name}.things"));
    pipeline.project.run(&["compact"]).ok();
    let (appends, compaction) = (dollars(&appends), dollars(&bill(&pipeline)));
    let month = 30.0 * (appends + compaction);
    println!(
        "a month ${month:.0}: each day ${appends:.2} for appends and ${compaction:.2} for the compaction; a check ${watch:.4}"
    );
    println!("a reader pays up to ${of_log:.3} more for the log, and ${of_keys:.3} for the keys of the whole table");

    enlarge(&pipeline.project, 1000, SCALE);
    let cost =
        pipeline.project.run(&["plan", "--format", "json"]).ok().json()["cost"]["environments"][0]["after"].take();
    let [least, most] = ["merge", "merge_at_most"].map(|key| cost[key].as_f64().unwrap());
    assert!((least..most).contains(&month) && month + 720.0 * watch + 31.0 < 490.0, "{month} and {watch} in {cost}");
}

#[test]
fn a_load_over_loaded_rows_and_a_change_to_every_document_take_few_merges_however_small_the_batch() {
    let pipeline = metered("metered_1000000_again", "", 200);
    pipeline.sync(&[]);
    // A hundred batches of this size.
    pipeline.reconfigure("sizing.batch = \"2Ki\"");
    bill(&pipeline);
    query("UPDATE metered_1000000_again.things SET total = 99 WHERE TRUE");
    assert_eq!(pipeline.reconcile(&["--repair"], 0)["repaired"], 200);
    assert!(count(&bill(&pipeline), "repair") <= 33);
    assert_eq!(written(&pipeline.sync(&["--restart"])), [0, 200, 0]);
    assert!((16..=34).contains(&count(&bill(&pipeline), "merge")));
    pipeline.assert_copy();
}

#[test]
fn a_query_past_its_cap_commits_nothing_and_a_table_that_grows_goes_on() {
    let mut pipeline = metered("metered_1000000_capped", "", 50);
    // The table is empty when the run learns its size, and has 50 GiB when it merges this change.
    let source = pipeline.source.clone();
    pipeline.proxy.once("merge", true, move |_| {
        source.insert("things", [order(50)]);
        None
    });
    assert_eq!(written(&pipeline.sync(&[])), [51, 0, 0]);

    pipeline.update(doc! { "n": 1 }, doc! { "$set": { "status": "sent" } });
    pipeline.project.variables.insert("ALLUVIA_MAX_BYTES_BILLED", (20u64 << 30).to_string());
    pipeline.refuses("query-cap").says("the query `merge` would be billed for more than 20").says("committed nothing");
    pipeline.project.variables.insert("ALLUVIA_MAX_BYTES_BILLED", "lots".to_owned());
    pipeline.run(&[]).exits(2).says("must be a number of bytes");
    pipeline.project.variables.remove("ALLUVIA_MAX_BYTES_BILLED");
    bill(&pipeline);
    assert_eq!(written(&pipeline.sync(&[])), [0, 1, 0]);
    let caps = bill(&pipeline).into_iter().filter_map(|line| line["cap"].as_f64());
    assert!(caps.fold(0.0, f64::max) < 12.0 * 0.051 * TIB, "a cap follows the table's size");
    pipeline.assert_copy();
}

#[test]
fn a_range_that_a_killed_run_has_begun_leaves_each_row_once() {
    // Three documents are one range, and each fills a batch.
    let pipeline = Pipeline::new(
        "half_a_range",
        "sizing.batch = \"2Ki\"",
        (0..3).map(|n| doc! { "_id": n, "n": n, "updatedAt": 1, "text": "x".repeat(3000) }),
    );
    killed(&pipeline, &["sync"], "KILL", ("merge", 2, true)).unwrap();
    forget_heartbeat(&pipeline);
    assert_eq!(pipeline.rows("_id").len(), 2);
    assert_eq!(written(&pipeline.sync(&[])), [1, 0, 0]);
    pipeline.assert_copy();
}

#[test]
fn rows_that_something_else_adds_during_a_backfill_are_merged_in_a_few_ranges_and_not_doubled() {
    let pipeline = Pipeline::new("intruded", "sizing.batch = \"1Ki\"", (0..600).map(thing));
    let (job, release) = stalled(&pipeline, &["sync"], ("merge", 2, false)).unwrap();
    query(&format!("INSERT INTO intruded.things (_id, _id_type) VALUES ('{}', 'objectId')", object_id(599)));
    drop(release);
    assert_eq!(finish(job).exits(1).json()["error"]["code"], "rows-added");
    pipeline.proxy.steps();
    pipeline.sync(&[]);
    let merges = pipeline.proxy.steps().iter().filter(|step| *step == "merge").count();
    assert!(merges <= 34, "{merges}");
    pipeline.assert_copy();
}

#[test]
fn the_source_never_sorts_for_a_sample_and_the_doctor_does_not_scan_the_oplog() {
    for (name, documents, batch) in [("gentle_small", 600, "32Ki"), ("gentle_large", 3000, "200Ki")] {
        let pipeline = Pipeline::new(name, &format!("sizing.batch = \"{batch}\""), (0..documents).map(thing));
        pipeline.source.command(doc! { "profile": 2 });
        pipeline.project.run(&["doctor"]).ok().says("a load job can read from the staging bucket");
        pipeline.sync(&[]);
        pipeline.source.command(doc! { "profile": 0 });
        let operations = pipeline.source.find("system.profile", doc! { "appName": "alluvia" });
        let mut samples = 0;
        for operation in &operations {
            let command = operation.get_document("command").unwrap();
            if command.to_string().contains("$sample") {
                assert!(command.contains_key("maxTimeMS") && operation.get_str("planSummary").unwrap() != "COLLSCAN");
                samples += 1;
            }
            assert!(!command.to_string().contains("startAtOperationTime"), "{command}");
        }
        assert_eq!(samples > 0, documents == 3000);
        assert_eq!(pipeline.rows("_id").len(), documents as usize);
    }
}

#[test]
fn many_ranges_are_cut_by_a_sample_of_ids_and_cover_the_collection() {
    let bytes = 20_000 * thing(0).to_vec().unwrap().len();
    let batch = format!("sizing.batch = \"{}Ki\"", bytes * 2 / 36 / 1024);
    let pipeline = Pipeline::new("many_ranges", &batch, (0..20_000).map(thing));
    pipeline.source.command(doc! { "create": "system.profile", "capped": true, "size": 50_000_000 });
    pipeline.source.command(doc! { "profile": 2 });
    assert_eq!(pipeline.sync(&[])["inserted"], 20_000);
    pipeline.source.command(doc! { "profile": 0 });
    let grouped = doc! { "appName": "alluvia", "command.pipeline": { "$size": 4 } };
    assert_eq!(pipeline.source.find("system.profile", grouped).len(), 1);
}

#[test]
fn a_table_is_partitioned_where_its_size_or_its_growth_pays_and_keeps_what_it_has() {
    let partition = |documents: &[Document]| {
        let project = Project::empty();
        project.source("things.bson", dump(documents));
        project.init(&[]).ok();
        (project.json("schemas/things.json")["decisions"]["partition"].take(), project)
    };
    let large = |n: u32, hours: u32| doc! { "_id": object_id(n * hours), "text": "x".repeat(200_000) };
    let (single, small) = partition(&[thing(0)]);
    assert!(
        single["choice"].is_null() && single["reason"].as_str().unwrap().contains("set `partition` to `createdAt`")
    );
    small.configure("things", "granularity = \"month\"");
    small.run(&["explain", "things"]).ok().says("created_at by month");
    // The same 20 MB, from four days and from eight years.
    let (young, project) = partition(&Vec::from_iter((0..100).map(|n| large(n, 1))));
    let (old, _) = partition(&Vec::from_iter((0..100).map(|n| large(n, 700))));
    assert_eq!((&young["choice"]["path"], &old["choice"]), (&"_id".into(), &Value::Null));
    project.source("things.bson", dump(&[large(0, 1)]));
    project.run(&["sample"]).ok();
    assert_eq!(project.json("schemas/things.json")["decisions"]["partition"], young);
}

#[test]
fn default_schedules_are_spread_and_tables_that_refer_to_each_other_start_together() {
    let project = Project::shop("spread");
    let minutes = || {
        project.run(&["generate"]).ok();
        let schedules = project.schedules("sync").into_iter();
        let hourly = schedules.map(|own| own["cron"].as_str().unwrap().strip_suffix(" * * * *").unwrap().to_owned());
        std::collections::BTreeSet::from_iter(hourly)
    };
    let apart = minutes();
    assert_eq!(apart.len(), 3);
    project.configure("orders", "references = [\"customers\"]");
    let linked = minutes();
    assert!(linked.len() == 2 && linked.is_subset(&apart), "{apart:?} became {linked:?}");
}

#[test]
fn the_plan_prices_a_change_before_and_after_and_finds_a_schedule_past_the_query_quota() {
    let project = Project::of("priced", &Vec::from_iter((0..100).map(order)));
    enlarge(&project, 100, 10_000_000);
    project.replace("alluvia.toml", "[environments.dev]\n", "[environments.dev]\nnetwork.range = \"10.0.0.0/24\"\n");
    let first =
        project.run(&["plan"]).ok().says("backfills, once").says("--assumptions").never_says("dollars for a TiB");
    ["storage", "syncs", "reconciles", "Cloud Run", "NAT", "in 30 days"]
        .into_iter()
        .fold(first, |plan, item| plan.says(item));
    project.run(&["plan", "--assumptions"]).ok().says("6.25 dollars for a TiB queried");
    project.commit();

    project.configure("things", "schedule = \"* * * * *\"");
    let plan = project.run(&["plan", "--format", "json"]).ok().json();
    assert_eq!(changes(&plan), ["breaks-readers query-quota:my-project", "safe schedule-changed:things:sync"]);
    let cost = &plan["cost"]["environments"][0];
    let [before, after] = ["before", "after"].map(|side| cost[side]["merge_at_most"].as_f64().unwrap());
    assert!((55.0..61.0).contains(&(after / before)) && cost["after"]["once_at_most"] == 0.0, "{cost}");
    assert_eq!(cost["after"]["max_lag_seconds"], 120 + 2 * 720);
    project.run(&["plan"]).ok().says("rows up to about 26m old").says("before");
    project.commit();
    project.run(&["plan"]).ok().says("warning: The jobs may query").never_says("[query-quota]");
}

#[test]
fn the_plan_finds_too_many_jobs_starts_and_loads() {
    let project = Project::empty();
    (0..70).for_each(|n| project.source(&format!("c{n}.json"), "{\"_id\": 1}"));
    project.init(&[]).ok();
    let quotas = || {
        let found = changes(&project.run(&["plan", "--format", "json"]).ok().json());
        Vec::from_iter(
            found.iter().filter_map(|id| Some(id.strip_prefix("breaks-readers ")?.split_once("-quota")?.0.to_owned())),
        )
    };
    let add = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|n| project.append(&format!("[environments.e{n}]\ndataset = \"e{n}\"")));
    };
    add(0..2);
    assert!(quotas().is_empty());
    // Tables with the same schedule share one start.
    project.append("[defaults]\nschedule = \"* * * * *\"");
    assert_eq!(quotas(), ["load"]);
    (0..70).for_each(|n| {
        project.configure(&format!("c{n}"), &format!("schedule = \"0,{},{} * * * *\"", 10 + n % 10, 30 + n / 10));
    });
    assert_eq!(quotas(), ["start"]);
    add(2..11);
    assert_eq!(quotas(), ["job", "start"]);
}

#[test]
fn a_reconcile_takes_every_collection_and_one_failure_stops_no_other() {
    let pipeline = Pipeline::new("all_reconciled", "", (0..5).map(thing));
    pipeline.source.insert("others", (0..7).map(thing));
    pipeline.project.run(&["add", "others"]).ok();
    pipeline.project.create("others");
    pipeline.run(&[]).ok();
    pipeline.project.run(&["reconcile"]).ok().says("things matches its source").says("others matches its source");
    query("DELETE FROM all_reconciled.things WHERE n = 1");
    let report = pipeline.project.run(&["reconcile", "--format", "json"]).exits(1).json();
    let found = Vec::from_iter(report["collections"].as_array().unwrap().iter().map(found));
    assert_eq!((found, &report["error"]["code"]), (vec![[7, 0, 0, 0, 0, 0], [4, 1, 0, 0, 0, 0]], &"differs".into()));
    let junit = pipeline.project.run(&["reconcile", "--format", "junit"]).exits(1).stdout;
    assert_eq!([junit.matches("<testsuites>").count(), junit.matches("<testsuite ").count()], [1, 2]);
}
