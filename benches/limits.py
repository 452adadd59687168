"""The longest collection and the largest documents, with the memory of the smallest Cloud Run job."""

import json
import os
import shutil
import time

from bson import encode
from extraction import extracted
from job import database, onboard, small, warehouse
from measure import ALLUVIA, CAPPED, MIB, measure, once
from streaming import Stream, project, rows


def longest(work):
    with database(work, "shop") as (shop, alluvia, _):
        small(shop.things, 42_000_000)
        shop.client.admin.command("fsync")
        once([*CAPPED, *alluvia, "init", "--from", os.environ["MONGODB_URI"]])
        extracted([*CAPPED, *alluvia], work / "out", "things", "small documents", 42_000_000, runs=1)
        shutil.rmtree(work / "out")


def nested(levels):
    value = 1
    for _ in range(levels - 1):
        value = {"a": value}
    return value


def shapes(size, levels):
    """For each, a field's value that brings a document close to the limit."""
    size -= 100
    return {
        "text": "x" * size,
        "control characters": "\x01" * size,
        "array elements": [None] * (size // 9),
        "distinct keys": {f"{n:07x}": None for n in range(size // 9)},
        "levels": nested(levels),
    }


def capped(label, alluvia, *arguments, fresh=None):
    command = [*CAPPED, *alluvia, *arguments, "--format", "json"]
    return json.loads(measure(f"`{arguments[0]}`, {label}", command, fresh=fresh, runs=1).stdout)


def in_files(work):
    folder, source = work / "project", work / "largest"
    alluvia = [ALLUVIA, "-C", folder]
    files = [(name, "things.bson", encode({"_id": 1, "a": value})) for name, value in shapes(32 * MIB, 200).items()]
    files.append(("JSON text", "things.json", b'{"_id": 1, "a": "%s"}\n' % (b"\\u0001" * (128 * MIB // 6 - 10))))
    for name, file, content in files:
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir(parents=True)
        (source / file).write_bytes(content * 3)
        label = f"a file at the limit: {name}"
        assert capped(label, alluvia, "init", "--from", source, fresh=folder)["collections"][0]["sampled"] == 3
        assert capped(label, alluvia, "extract", "things", "--out", work / "out", fresh=work / "out")["rows"] == 3


def in_server(work):
    for name, value in shapes(16 * MIB, 180).items():
        with database(work, "shop") as (shop, alluvia, stack):
            query, label = warehouse(stack), f"a server at the limit: {name}"
            shop.things.insert_many({"_id": number, "a": value} for number in range(12))
            onboard(work, [*CAPPED, *alluvia], query)
            assert capped(label, alluvia, "sync")["collections"][0]["inserted"] == 12
            assert capped(label, alluvia, "reconcile")["identical"] == 12


def in_stream(work):
    """The view lacks the large field, so the census meets it too."""
    for name, value in shapes(16 * MIB - (16 << 10), 178).items():
        with project(work, lambda shop: shop.things.insert_one({"_id": -1})) as (shop, alluvia):
            shop.things.insert_many({"_id": number, "a": value} for number in range(12))
            with Stream([*CAPPED, *alluvia]) as stream:
                logged = "SELECT _id FROM shop.things__log WHERE _id_type = 'number'"
                while len(rows(f"{logged} UNION DISTINCT SELECT _id FROM shop.things")) < 13:
                    assert stream.process.poll() is None, "the stream has ended"
                    time.sleep(1)
                print(f"| `stream`, a server at the limit: {name} | | {stream.cpu():.2f} s | {stream.mib():.0f} MiB |")
            assert json.loads(once([*alluvia, "reconcile", "--format", "json"]).stdout)["identical"] == 13


def largest(work):
    in_files(work)
    in_server(work)
    in_stream(work)
