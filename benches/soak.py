"""Runs a stream for an hour under writes, kills, elections and warehouse errors, and then proves the copy."""

import collections
import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pymongo
from job import serve, warehouse
from measure import ALLUVIA, CAPPED, once, table_statements
from streaming import rows

SECONDS = int(os.environ.get("SOAK_SECONDS", 3600))
IDS = 5000


def replica_set(stack):
    """Three members, of which any may be elected."""
    options = ["--wiredTigerCacheSizeGB", 0.25, "--replSet", "soak"]
    members = [serve.listen(stack, "mongod", "--dbpath", serve.folder(stack), *options) for _ in range(3)]
    config = {"_id": "soak", "members": [{"_id": n, "host": host} for n, (host, _) in enumerate(members)]}
    members[0][1].admin.command("replSetInitiate", config | {"settings": {"electionTimeoutMillis": 5000}})
    return f"mongodb://{','.join(host for host, _ in members)}/shop?replicaSet=soak"


class Writer(threading.Thread):
    """About 100 changes a second. It waits for one member only, so an election may roll a write back."""

    def __init__(self, things):
        super().__init__(daemon=True)
        self.things, self.changes, self.is_done = things.with_options(write_concern=pymongo.WriteConcern(1)), 0, False

    def run(self):
        draw = random.Random(1)
        while not self.is_done:
            ids = draw.sample(range(IDS), 50)
            writes = [pymongo.UpdateOne({"_id": n}, {"$inc": {"count": n}}, upsert=True) for n in ids[:45]]
            with contextlib.suppress(pymongo.errors.PyMongoError):
                self.things.bulk_write(writes + [pymongo.DeleteOne({"_id": n}) for n in ids[45:]])
                self.changes += len(ids)
            time.sleep(0.5)


class Faults:
    def __init__(self, alluvia, client, log):
        self.alluvia, self.client, self.log = alluvia, client, log
        self.flags = Path(os.environ["GCS_LOCAL_ROOT"], "faults")
        self.flags.mkdir()
        self.stream = self.start()

    def start(self):
        return subprocess.Popen([*CAPPED, *self.alluvia, "stream"], stdout=self.log, stderr=self.log)

    def kill(self):
        self.stream.kill()
        self.stream.wait()
        self.stream = self.start()

    def second_copy(self):
        old, self.stream = self.stream, self.start()
        time.sleep(10)
        old.terminate()
        assert old.wait() == 0

    def step_down(self):
        with contextlib.suppress(pymongo.errors.PyMongoError):
            self.client.admin.command("replSetStepDown", 10)

    def freeze_primary(self):
        pid = self.client.admin.command("serverStatus")["pid"]
        os.kill(pid, signal.SIGSTOP)
        time.sleep(20)
        os.kill(pid, signal.SIGCONT)

    def failed_appends(self):
        (self.flags / "shop.write").write_text("UNAVAILABLE LOST OK INTERNAL RESOURCE_EXHAUSTED LOST PERMISSION_DENIED")

    def held_appends(self):
        (self.flags / "shop.hold").touch()
        time.sleep(20)
        (self.flags / "shop.hold").unlink()

    def compaction(self):
        once([*CAPPED, *self.alluvia, "compact"])

    ALL = (kill, second_copy, step_down, freeze_primary, failed_appends, held_appends, compaction)


def soak(work):
    with contextlib.ExitStack() as stack:
        os.environ |= {"GCS_LOCAL_ROOT": serve.folder(stack), "MONGODB_URI": replica_set(stack)}
        client, folder = pymongo.MongoClient(os.environ["MONGODB_URI"]), work / "soaked"
        query, alluvia, things = warehouse(stack), [ALLUVIA, "-C", folder], client.shop.things
        things.with_options(write_concern=pymongo.WriteConcern(3)).insert_many(
            {"_id": n, "count": 0} for n in range(IDS)
        )
        shutil.rmtree(folder, ignore_errors=True)
        once([*alluvia, "init", "--from", os.environ["MONGODB_URI"]])
        with (folder / "alluvia.toml").open("a") as config:
            config.write('freshness = "1m"\n')
        once([*alluvia, "generate"])
        for ddl in [*table_statements(folder), *table_statements(folder, "view.sql")]:
            query(ddl)
        once([*alluvia, "sync"])

        faults, writer = Faults(alluvia, client, stack.enter_context((work / "soak.log").open("w"))), Writer(things)
        stack.callback(lambda: faults.stream.kill())
        writer.start()
        draw, done, end = random.Random(2), collections.Counter(), time.monotonic() + SECONDS
        while time.monotonic() < end:
            time.sleep(draw.uniform(5, 40))
            assert faults.stream.poll() is None, "the stream has ended by itself"
            fault = draw.choice(Faults.ALL)
            print(time.strftime("%X"), fault.__name__, file=sys.stderr, flush=True)
            fault(faults)
            done[fault.__name__.replace("_", " ")] += 1
        writer.is_done = True
        writer.join()

        def differences():
            source = collections.Counter((str(own["_id"]), str(own["count"])) for own in things.find())
            view = collections.Counter(map(tuple, rows("SELECT _id, count FROM shop.things_view")))
            return list(source - view), list(view - source)

        deadline = time.monotonic() + 120
        while any(found := differences()):
            assert time.monotonic() < deadline, f"only the source has, and only the view has: {found}"
            time.sleep(3)
        once([*alluvia, "status", "--check"])
        report = json.loads(once([*CAPPED, *alluvia, "reconcile", "--format", "json"]).stdout)
        assert report["identical"] == report["compared"] == things.count_documents({}), report
        counts = ", ".join(f"{name}: {count}" for name, count in sorted(done.items()))
        return f"{writer.changes:,} changes in {SECONDS} s; {counts}. All {report['identical']:,} rows are identical."
