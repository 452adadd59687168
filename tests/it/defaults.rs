//! With no setting changed, every change arrives, or a check is red: the mode, lost history, outages and lag.

use std::time::Duration;

use bson::{DateTime, Document, doc};

use crate::support::bigquery::query;
use crate::support::mongo::{Database, REPLICA_SET, fragile, wait};
use crate::support::pipeline::{Pipeline, WATERMARK, finish, found, fresh, thing, written};
use crate::support::stall::{forget_heartbeat, killed};
use crate::support::{Project, dump, serve};

fn with(document: Document, more: Document) -> Document {
    document.into_iter().chain(more).collect()
}

/// Deletes 20, updates 30 without touching `updatedAt`, and inserts one that is stamped an hour ago.
fn change_behind_the_cursor(pipeline: &Pipeline) {
    pipeline.delete(doc! { "n": { "$lt": 20 } });
    let unstamped = doc! { "$set": { "status": "sent" } };
    wait(pipeline.source.collection("things").update_many(doc! { "n": { "$gte": 20, "$lt": 50 } }, unstamped));
    let late = DateTime::from_millis(DateTime::now().timestamp_millis() - 3_600_000);
    pipeline.source.insert("things", [with(thing(5000), doc! { "updatedAt": late })]);
}

#[test]
fn an_indexed_update_time_gets_a_change_stream_which_misses_nothing() {
    let pipeline = Pipeline::new("unstamped", "", (0..999).map(thing).chain([fresh(999)]));
    pipeline.sync(&[]);
    change_behind_the_cursor(&pipeline);
    assert_eq!(written(&pipeline.sync(&[])), [1, 30, 20]);
    pipeline.assert_copy();
    pipeline.check(0).never_says("watermark");
}

#[test]
fn status_says_what_a_watermark_cannot_see_and_leaving_it_mends_what_it_missed() {
    let pipeline = Pipeline::new("blind", WATERMARK, (0..99).map(thing).chain([fresh(99)]));
    pipeline.sync(&[]);
    pipeline.check(0).says("does not see a delete").says("the ids: never; the updates: never");
    pipeline.reconcile(&["--level", "ids"], 0);
    let covered = pipeline.status()["watermark"].take();
    assert!(covered["ids_matched_at"].is_string() && covered["rows_matched_at"].is_null(), "{covered}");

    change_behind_the_cursor(&pipeline);
    assert_eq!(pipeline.sync(&[])["outcome"], "unchanged");
    pipeline.project.replace("alluvia.toml", WATERMARK, "");
    // So large a collection catches up by a backfill.
    pipeline.reconfigure("sizing.batch = \"4Ki\"");
    pipeline.source.insert("things", [with(thing(100), doc! { "text": "x".repeat(60_000) })]);
    pipeline.check(1).says("must be read again");
    assert_eq!(written(&pipeline.sync(&[])), [2, 80, 20]);
    pipeline.assert_copy();
    pipeline.check(0);
}

#[test]
fn a_catch_up_deletes_all_that_is_gone_and_is_red_until_its_last_range() {
    for (name, batch) in [("purged", ""), ("purged_in_ranges", "sizing.batch = \"4Ki\"")] {
        let long = |n| with(thing(n), doc! { "text": "x".repeat(8000) });
        let pipeline = Pipeline::new(name, WATERMARK, (0..40).map(long));
        pipeline.sync(&[]);
        pipeline.delete(doc! { "n": { "$lt": 30 } });
        pipeline.project.replace("alluvia.toml", WATERMARK, "");
        pipeline.reconfigure(batch);
        if !batch.is_empty() {
            killed(&pipeline, &["sync"], "KILL", ("merge", 2, true)).unwrap();
            pipeline.check(1).says("being loaded again");
        }
        forget_heartbeat(&pipeline);
        pipeline.sync(&[]);
        pipeline.assert_copy();
        pipeline.check(0);
    }
}

#[test]
fn lost_history_heals_itself_and_a_second_time_within_a_week_is_red() {
    let server = fragile();
    let pipeline = Pipeline::over(Database::on(&server, "healed"), "healed", "", (0..30).map(thing));
    pipeline.sync(&[]);
    let lose = |n: u32| {
        pipeline.delete(doc! { "n": n });
        pipeline.update(doc! { "n": n + 1 }, doc! { "$set": { "status": "missed" } });
        pipeline.outlive_the_oplog();
    };
    lose(7);
    let healed = pipeline.run(&[]).ok().says("the whole collection was read");
    assert_eq!(written(&healed.json()["collections"][0]), [0, 1, 1]);
    pipeline.assert_copy();
    pipeline.check(0);

    lose(17);
    pipeline.run(&[]).exits(1).says("history-lost").says("the table has caught up");
    pipeline.assert_copy();
    pipeline.check(1).says("lost the position again");
}

#[test]
fn an_outage_at_the_end_of_a_batch_loses_no_document() {
    let server = serve("replica-set");
    let config = format!("{WATERMARK}\nsizing.batch = \"1Mi\"");
    let pipeline = Pipeline::over(Database::on(&server, "outage"), "outage", &config, (0..5).map(thing));
    pipeline.sync(&[]);
    pipeline.source.insert("things", (5..605).map(|n| with(thing(n), doc! { "text": "x".repeat(5000) })));
    // The first merge is a batch's end. The count at the next fails until its seven tries are spent.
    let source = pipeline.source.clone();
    pipeline.proxy.once("merge", true, move |_| {
        let data = doc! { "failCommands": ["count", "explain"], "appName": "alluvia", "errorCode": 189 };
        source.admin(doc! { "configureFailPoint": "failCommand", "mode": { "times": 7 }, "data": data });
        None
    });
    pipeline.run(&[]).exits(3).says("mongodb-unavailable");
    pipeline.sync(&[]);
    pipeline.assert_copy();
}

#[test]
fn a_read_that_blocks_ends_by_its_deadline_and_a_run_that_waits_behind_it_is_red() {
    let server = fragile();
    let pipeline = Pipeline::over(Database::on(&server, "hung"), "hung", "", (0..5).map(thing));
    pipeline.sync(&[]);
    pipeline.update(doc! {}, doc! { "$inc": { "total": 1 } });
    let block = || {
        let data =
            doc! { "failCommands": ["find"], "appName": "alluvia", "blockConnection": true, "blockTimeMS": 80_000 };
        let set = doc! { "configureFailPoint": "failCommand", "mode": { "times": 1 }, "data": data };
        pipeline.source.admin(set).get_i32("count").unwrap()
    };
    let impatient = |seconds: u32| finish(pipeline.spawn(&[], &[("ALLUVIA_TIMEOUT", seconds.to_string())]));
    block();
    impatient(5).exits(3).says("MongoDB has not answered within 5s");

    let before = block();
    let mut stuck = pipeline.spawn(&[], &[]);
    pipeline.source.admin(doc! { "waitForFailPoint": "failCommand", "timesEntered": before + 1, "maxTimeMS": 120_000 });
    std::thread::sleep(Duration::from_secs(5));
    let behind = impatient(4);
    stuck.kill().unwrap();
    stuck.wait().unwrap();
    behind.exits(1).says("has made no progress");
    assert_eq!(written(&pipeline.sync(&[])), [0, 5, 0]);
}

#[test]
fn a_job_in_the_warehouse_that_never_ends_is_given_up() {
    let pipeline = Pipeline::new("endless", "", (0..5).map(thing));
    let stuck = std::sync::Mutex::new(None);
    pipeline.proxy.hook(move |call| {
        let mut stuck = stuck.lock().unwrap();
        if call.step == "load" && call.applied {
            *stuck = serde_json::from_str::<serde_json::Value>(&call.reply).unwrap()["jobReference"]["jobId"]
                .as_str()
                .map(str::to_owned);
        }
        if stuck.as_ref().is_some_and(|id| call.reply.contains(id)) {
            call.reply = call.reply.replace("DONE", "RUNNING");
        }
        None
    });
    finish(pipeline.spawn(&[], &[("ALLUVIA_TIMEOUT", "1".to_owned())])).exits(3).says("BigQuery has not answered");
}

#[test]
fn a_lagging_voter_is_no_mismatch_and_a_stalled_secondary_shows_its_lag() {
    let servers = serve("with-voter");
    let (primary, secondary) = servers.split_once(' ').unwrap();
    // `init` reads from the secondary, which must have the documents by then.
    let source = Database::on(primary, "voter");
    source.insert("things", (0..10).map(thing));
    let copy = Database::on(&format!("{secondary}/?directConnection=true"), "voter");
    while copy.find("things", doc! {}).len() < 10 {
        std::thread::sleep(Duration::from_millis(50));
    }
    let mut pipeline = Pipeline::over(source, "voter", "sync = \"full\"", []);
    pipeline.sync(&[]);
    let direct = format!("{secondary}/voter?directConnection=true");
    let replication = |mode| copy.admin(doc! { "configureFailPoint": "stopReplProducer", "mode": mode });
    replication("alwaysOn");
    // The first write may still reach the secondary.
    for documents in [
        doc! { "insert": "other", "documents": [{}] },
        doc! { "insert": "things", "documents": [thing(10), thing(11)] },
    ] {
        std::thread::sleep(Duration::from_secs(3));
        pipeline.source.command(with(documents, doc! { "writeConcern": { "w": 1 } }));
    }
    let lag = |pipeline: &Pipeline| {
        assert_eq!(pipeline.sync(&[])["outcome"], "unchanged");
        pipeline.status()["lag_seconds"].as_u64().unwrap()
    };
    let synced_through = |pipeline: &Pipeline| pipeline.status()["synced_through"].take();
    assert!(lag(&pipeline) >= 3);
    let stalled_at = synced_through(&pipeline);

    pipeline.project.variables.insert("MONGODB_URI", direct);
    assert!(lag(&pipeline) >= 3 && synced_through(&pipeline).as_str() <= stalled_at.as_str());
    assert_eq!(pipeline.reconcile(&[], 1)["error"]["code"], "source-behind");
    replication("off");
    pipeline.source.insert("things", [thing(12)]);
    pipeline.project.variables.insert("MONGODB_URI", pipeline.source.uri.clone());
    assert_eq!(written(&pipeline.sync(&[])), [3, 0, 0]);

    // A lookup names the time of its event, so that no member answers from before it.
    pipeline.project.replace("alluvia.toml", "\nsync = \"full\"", "");
    pipeline.reconfigure("");
    pipeline.sync(&[]);
    pipeline.update(doc! { "n": 1 }, doc! { "$inc": { "total": 1 } });
    let written_at = pipeline.source.admin(doc! { "hello": 1 }).get_timestamp("operationTime").unwrap();
    pipeline.source.command(doc! { "profile": 2 });
    assert_eq!(written(&pipeline.sync(&[])), [0, 1, 0]);
    let lookups = pipeline.source.find("system.profile", doc! { "command.filter._id.$in": { "$exists": true } });
    let after = lookups[0].get_document("command").unwrap().get_document("readConcern").unwrap();
    assert!(after.get_timestamp("afterClusterTime").unwrap() >= written_at);
}

#[test]
fn status_leaves_out_an_error_that_a_repair_has_mended() {
    let pipeline = Pipeline::new("mended_error", "", (0..5).map(thing));
    pipeline.run(&["--since", "2024-01-01"]).exits(2).says("has not been loaded");
    assert_eq!(pipeline.status()["phase"], "new");
    pipeline.sync(&[]);
    query("DELETE FROM mended_error.things WHERE n = 3");
    pipeline.refuses("rows-missing");
    pipeline.check(0).says("rows-missing");
    assert_eq!(found(&pipeline.reconcile(&["--repair"], 0))[1], 1);
    pipeline.check(0).says("since mended").never_says("rows-missing");
}

#[test]
fn a_collection_that_is_added_from_another_database_is_read_from_that_one() {
    let (own, other) = (Database::on(&REPLICA_SET, "own_shop"), Database::on(&REPLICA_SET, "own_billing"));
    own.insert("orders", [thing(0)]);
    own.insert("payments", [thing(1)]);
    other.insert("payments", (0..3).map(thing));
    let mut project = Project::empty();
    project.variables.insert("MONGODB_URI", own.uri.clone());
    project.run(&["init", "--from", &own.uri, "--collection", "orders"]).ok();
    project.run(&["add", "payments", "--from", &other.uri]).ok();
    assert_eq!(project.json("generated/tables/payments/job.json")["table"]["database"], "own_billing");
    project.run(&["extract", "payments", "--out", "out"]).ok().says("3 rows");

    // Exports have a folder for each database.
    let project = Project::empty();
    project.source("shop/orders.json", "{\"_id\": 1}");
    project.source("shop/payments.json", "{\"_id\": 1}");
    project.source("billing/payments.json", "{\"_id\": 1}\n{\"_id\": 2}");
    project.run(&["init", "--from", "source/shop", "--collection", "orders"]).ok();
    project.run(&["add", "payments", "--from", "source/billing"]).ok();
    project.run(&["extract", "payments", "--out", "out"]).ok().says("2 rows");
    project.replace("alluvia.toml", "database = \"billing\"", "database = \"ledger\"");
    project.run(&["sample", "payments"]).exits(2).says("no folder for the database `ledger`");
}

#[test]
fn no_table_and_no_batch_is_given_more_days_than_one_merge_may_change() {
    let on_day = |n: u32| with(thing(n), doc! { "createdAt": DateTime::from_millis(i64::from(n) * 86_400_000) });
    let project = Project::empty();
    project.source("things.bson", dump(&Vec::from_iter((0..4100).map(on_day))));
    project.init(&[]).ok();
    project.configure("things", "granularity = \"day\"");
    project.run(&["generate"]).exits(2).says("4,000 partitions");

    let pipeline = Pipeline::new("daily", "granularity = \"day\"", (0..20).map(on_day));
    pipeline.sync(&[]);
    pipeline.source.insert("things", (20..4520).map(on_day));
    let sizes = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = sizes.clone();
    pipeline.proxy.hook(move |call| {
        if call.step == "merge" && !call.applied {
            let job: serde_json::Value = serde_json::from_str(&call.body).unwrap();
            let parameters = job["configuration"]["query"]["queryParameters"].as_array().unwrap();
            let rows = parameters.iter().find(|own| own["name"] == "staged_rows").unwrap();
            seen.lock().unwrap().push(rows["parameterValue"]["value"].as_str().unwrap().parse::<u32>().unwrap());
        }
        None
    });
    assert_eq!(written(&pipeline.sync(&[])), [4500, 0, 0]);
    // A batch ends where a reply of the change stream does, and each reply has 2,000 events.
    assert_eq!(*sizes.lock().unwrap(), [2000, 2500]);
}
