"""The load of a MySQL table, against a real server and the BigQuery emulator."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from job import serve, warehouse
from measure import ALLUVIA, measure, once, table_statements

TABLE = """
CREATE DATABASE shop; USE shop; SET sql_mode = '', cte_max_recursion_depth = 10000;
CREATE TABLE orders (
  shop SMALLINT, id BIGINT UNSIGNED, created DATETIME NOT NULL, state ENUM('new', 'paid', 'sent'), total DECIMAL(10, 2),
  weight DOUBLE, city VARCHAR(40) CHARACTER SET latin1, note TEXT CHARACTER SET utf8mb4, PRIMARY KEY (shop, id)
);
INSERT INTO orders
WITH RECURSIVE s (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s WHERE n < 9999), ids AS (
  SELECT a.n AS shop, a.n * 10000 + b.n AS id FROM s AS a, s AS b WHERE a.n < {shops}
)
SELECT shop, id, '2015-01-01' + INTERVAL id MINUTE, 1 + id % 3, id % 9973 / 100, id / 7e0,
  CONCAT('City ', id % 50), SHA2(id, 512)
FROM ids ORDER BY id;
"""


def mysql(work):
    for count in (300_000, 3_000_000):
        with contextlib.ExitStack() as stack:
            server = serve.mysql(stack).split()[0]
            login = ["--no-defaults", "--user=root", "--host=127.0.0.1", f"--port={server.rpartition(':')[2]}"]
            subprocess.run(["mysql", *login], input=TABLE.format(shops=count // 10_000), text=True, check=True)
            os.environ["MYSQL_URI"] = f"{server}/shop"
            shutil.rmtree(work / "project", ignore_errors=True)
            alluvia, out = [ALLUVIA, "-C", work / "project", "--format", "json"], serve.folder(stack)
            once([*alluvia, "init", "--from", os.environ["MYSQL_URI"]])

            dump = ["mysqldump", *login, "--single-transaction", f"--result-file={out}/dump.sql", "shop"]
            measure(f"mysqldump, {count:,} rows", dump, runs=1)
            result = measure(f"`extract`, {count:,} rows", [*alluvia, "extract", "orders", "--out", out], runs=1)
            assert json.loads(result.stdout)["rows"] == count
            print(f"Its parts have {sum(os.path.getsize(part) for part in Path(out).glob('*.parquet')) >> 20} MiB.")

            warehouse(stack)(next(table_statements(work / "project")))
            result = measure(f"`sync`, {count:,} rows", [*alluvia, "sync"], runs=1)
            assert json.loads(result.stdout)["collections"][0]["inserted"] == count
