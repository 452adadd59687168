"""The benchmarks of the job, against a real mongod and the BigQuery emulator."""

import contextlib
import json
import os
import shutil
import struct
import subprocess
import sys
from functools import partial

import pymongo
import requests
from bson.raw_bson import RawBSONDocument
from measure import ALLUVIA, HERE, measure, once, orders, table_statements

sys.path.append(str(HERE.parent / "tests/rig"))
import serve


def load(collection, file, copies, first=0):
    """Inserts a dump's documents. Each copy has ids of its own, which differ in their fifth byte."""
    content = file.read_bytes()
    for copy in range(first, copies):
        documents, start = [], 0
        while start < len(content):
            document = bytearray(content[start : start + struct.unpack_from("<i", content, start)[0]])
            document[13] = copy
            documents.append(RawBSONDocument(bytes(document)))
            start += len(document)
        collection.insert_many(documents, ordered=False)


@contextlib.contextmanager
def database(work, name):
    """Gives an empty database, and the start of a command in a project for it."""
    with contextlib.ExitStack() as stack:
        os.environ["MONGODB_URI"] = f"mongodb://{serve.mongod(stack, cache_gib=6)}/{name}"
        shutil.rmtree(work / "project", ignore_errors=True)
        yield pymongo.MongoClient(os.environ["MONGODB_URI"])[name], [ALLUVIA, "-C", work / "project"], stack


def warehouse(stack):
    """Starts the emulator for the job, and gives a way to run SQL on it."""
    endpoint, storage_endpoint = serve.bigquery(stack).split()
    os.environ["ALLUVIA_BIGQUERY_ENDPOINT"] = endpoint
    os.environ["ALLUVIA_BIGQUERY_STORAGE_ENDPOINT"] = storage_endpoint
    os.environ["ALLUVIA_STAGING"] = serve.folder(stack)

    def query(sql):
        url = f"{endpoint}/bigquery/v2/projects/my-project/queries"
        reply = requests.post(url, json={"query": sql, "timeoutMs": 600_000}).json()
        assert reply.get("jobComplete") and not reply.get("errors"), reply

    query("CREATE SCHEMA shop; CREATE SCHEMA shop_alluvia")
    return query


def small(collection, count):
    """Makes documents of four fields in the server."""
    collection.database.seed.insert_many({"_id": n} for n in range(count // 1000))
    number = {"$add": [{"$multiply": ["$_id", 1000]}, "$n"]}
    fields = {
        "_id": number,
        "updatedAt": {"$toDate": {"$multiply": [number, 10_000.0]}},
        "status": {"$arrayElemAt": [["new", "paid", "sent"], {"$mod": ["$n", 3]}]},
    }
    stages = [{"$set": {"n": {"$range": [0, 1000]}}}, {"$unwind": "$n"}, {"$set": fields}, {"$out": collection.name}]
    collection.database.seed.aggregate(stages)
    collection.database.seed.drop()


def onboard(work, alluvia, query):
    once([*alluvia, "init", "--from", os.environ["MONGODB_URI"]])
    for ddl in table_statements(work / "project"):
        query(ddl)


def pipeline(work, name, count, fill):
    """Syncs what `fill` makes, and then a change to a tenth of it. Reconciles that, whole and all damaged."""
    with database(work, "shop") as (shop, alluvia, stack):
        query = warehouse(stack)
        fill(shop.things)
        shop.things.create_index("updatedAt")
        onboard(work, alluvia, query)

        def run(command, what, counted, expected, code=0):
            label = f"`{command}`, {count:,} {name}, {what}"
            result = json.loads(measure(label, [*alluvia, command, "--format", "json"], runs=1, code=code).stdout)
            assert result.get("collections", [result])[0][counted] == expected, result

        run("sync", "backfill", "inserted", count)
        first_kept = next(shop.things.find().sort("_id").skip(count // 10))["_id"]
        shop.things.update_many({"_id": {"$lt": first_kept}}, [{"$set": {"status": "held", "updatedAt": "$$NOW"}}])
        run("sync", "a tenth changed", "updated", count // 10)
        run("reconcile", "all identical", "identical", count)
        query("UPDATE shop.things SET status = 'damaged' WHERE TRUE")
        run("reconcile", "all different", "different", count, code=1)


def job(work):
    for copies in (1, 10):
        pipeline(work, "orders", copies * 100_000, partial(load, file=orders(work, 100_000), copies=copies))
    for count in (600_000, 6_000_000):
        pipeline(work, "small documents", count, partial(small, count=count))


def tasks(work):
    """A backfill in four tasks at once, as one Cloud Run execution."""
    count = 200_000
    with database(work, "shop") as (shop, alluvia, stack):
        load(shop.things, orders(work, count // 2), 2)
        onboard(work, alluvia, warehouse(stack))

        def start(index):
            place = {"CLOUD_RUN_TASK_INDEX": str(index), "CLOUD_RUN_TASK_COUNT": "4", "CLOUD_RUN_EXECUTION": "one"}
            command = [*alluvia, "sync", "--format", "json"]
            return subprocess.Popen(command, env=os.environ | place, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

        reports = [json.loads(task.communicate()[0])["collections"][0] for task in [start(index) for index in range(4)]]
        read = [report["read"] for report in reports]
        assert sum(read) == sum(report["inserted"] for report in reports) == count, reports
        assert json.loads(once([*alluvia, "reconcile", "--format", "json"]).stdout)["identical"] == count
        return f"Four tasks have read and inserted {', '.join(f'{own:,}' for own in read)} of {count:,} orders."
