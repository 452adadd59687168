"""The commands that a stream, a subject and a review bring, at a usual size and at ten times that, within 512 MiB."""

import json
import shutil
import subprocess
import time

from job import load
from measure import ALLUVIA, CAPPED, measure, once, orders
from streaming import Stream, project, rows


def logged():
    return int(rows("SELECT COUNTIF(_id_type != 'position') FROM shop.things__log")[0][0])


def operate(work, count):
    with project(work, lambda shop: load(shop.things, orders(work, count), 1)) as (shop, alluvia):
        capped = [*CAPPED, *alluvia]
        shop.things.update_many({}, {"$set": {"status": "held"}})
        started = time.perf_counter()
        with Stream(capped) as stream:
            while logged() < count:
                assert stream.process.poll() is None, "the stream has ended"
                time.sleep(0.5)
            wall = time.perf_counter() - started
            print(f"| `stream`, {count:,} updates | {wall:.2f} s | {stream.cpu():.2f} s | {stream.mib():.0f} MiB |")
        measure(f"`compact`, {count:,} rows in the log", [*capped, "compact"], runs=1)
        assert rows("SELECT COUNTIF(status = 'held') FROM shop.things") == [[str(count)]]

        with (alluvia[-1] / "alluvia.toml").open("a") as config:
            config.write('\n[subjects.customer]\nthings = "customerId"\n')
        once([*alluvia, "generate"])
        people = shop.things.distinct("customerId")[: count // 100]
        kept = shop.things.count_documents({"customerId": {"$nin": people}})
        erase = [*capped, "erase", "--subject", "customer", *(f"--id={person}" for person in people)]
        measure(f"`erase --subject`, {len(people):,} people in {count:,} rows", erase, runs=1)
        assert rows("SELECT COUNT(*) FROM shop.things") == [[str(kept)]]


def review(work, count):
    source, folder = work / "many", work / "project"
    for own in (source, folder):
        shutil.rmtree(own, ignore_errors=True)
        own.mkdir()
    for number in range(count):
        shutil.copy(orders(work, 200), source / f"orders{number}.bson")
    once([ALLUVIA, "-C", folder, "init", "--from", source])
    git = ["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Onboard"]):
        subprocess.run([*git, *arguments], check=True)
    with (folder / "alluvia.toml").open("a") as config:
        config.write('\n[defaults]\nhash = ["**.email"]\n')
    capped = [*CAPPED, ALLUVIA, "-C", folder]
    once([*capped, "generate"])
    plan = measure(f"`plan`, a mask for {count} collections", [*capped, "plan", "--base", "HEAD", "--format", "json"])
    assert sum(change["code"] == "mask-added" for change in json.loads(plan.stdout)["changes"]) == count
    measure(f"`setup`, {count} collections", [*capped, "setup"])


def growth(work):
    for count in (20_000, 200_000):
        operate(work, count)
    for count in (50, 500):
        review(work, count)
