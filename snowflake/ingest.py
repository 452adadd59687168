"""The handler of ETL_MASTER, which applies every table's manifests as ETL_INGEST_CONFIG says.

A round has four stages: activate, copy, apply and clean up. Rounds go on until nothing more can be applied. A
manifest's rows and its number are committed together, so a run may end anywhere, and the next one does the rest.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

MANIFEST_VERSION = 1
FILES_PER_COPY = 1000
# A manifest that is missing for this long is fetched without the pipe.
PIPE_MINUTES = 10

Manifest = dict[str, Any]


class Query(Protocol):
    def collect(self) -> Sequence[Sequence[Any]]: ...


class Session(Protocol):
    """What this needs of Snowpark's."""

    def sql(self, query: str, params: Sequence[Any] | None = None) -> Query: ...


class Stop(Exception):
    """A table cannot go on, and nothing of its manifest is applied."""


@dataclass
class Table:
    """A row of ETL_INGEST_CONFIG."""

    name: str
    target: str
    landing: str
    history: str
    deletes: str
    key: list[str]
    variants: list[str]
    columns: list[str]
    types: list[str]
    references: list[str]
    applied: int
    active: bool
    deployed: int


def name(column: str) -> str:
    return '"' + column.upper().replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def moment(microseconds: int) -> str:
    return f"TO_TIMESTAMP_LTZ({int(microseconds)}, 6)"


def check_shape(table: Table, manifest: Manifest) -> None:
    """The job has its new spec before the deploy has run. A run that began before the deploy may have an older one."""
    own = dict(zip(table.columns, table.types, strict=True))
    if retyped := [column for column, kind in manifest["columns"].items() if own.get(column, kind) != kind]:
        raise Stop(f"table-mismatch: the table has another type for {', '.join(retyped)}")
    is_same = (own, table.history, table.deletes) == (manifest["columns"], manifest["history"], manifest["deletes"])
    if not is_same and manifest["started"] > table.deployed:
        raise Stop("not-deployed: the job has other columns or modes than the table; run `alluvia deploy`")


class Database:
    def __init__(self, session: Session, schema: str) -> None:
        self.session, self.schema = session, schema

    def __call__(self, query: str, *params: Any) -> Sequence[Sequence[Any]]:
        return self.session.sql(query, params=list(params) or None).collect()

    def number(self, query: str, *params: Any) -> int:
        """A query's one value, or the rows that a statement has written."""
        return int(self(query, *params)[0][0] or 0)

    def own(self, table: str) -> str:
        return f"{self.schema}.{table}"

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self("BEGIN TRANSACTION")
        try:
            yield
        except BaseException:
            self("ROLLBACK")
            raise
        self("COMMIT")


class Merge:
    """The type 1, type 2 and fact logic, for what one manifest has put in a landing table."""

    def __init__(self, sql: Database, table: Table, manifest: Manifest) -> None:
        self.sql, self.table, self.manifest, self.how = sql, table, manifest, manifest["merge"]
        self.changes, self.versioned = sql.own("ETL_CHANGES"), table.history == "scd2"
        # Its time is the manifest's, so that it does not matter when that is applied.
        self.now, self.stale_before = moment(manifest["committed"]), moment(self.how["stale_before"])
        self.current = " AND t._VALID_TO IS NULL" if self.versioned else ""

    def keys(self, alias: str) -> str:
        return ", ".join(f"{alias}.{name(column)}" for column in self.table.key)

    def same_key(self, left: str, right: str) -> str:
        return " AND ".join(f"{left}.{name(column)} = {right}.{name(column)}" for column in self.table.key)

    def run(self) -> dict[str, int]:
        """Returns how many documents had each action."""
        self.count_landed()
        self.decide()
        if self.how["distinct"] and self.sql.number(f"SELECT COUNT(*) FROM {self.changes}") != self.manifest["rows"]:
            raise Stop("repeated-id: two documents have the same `_id`, and would be one row")
        if self.how["complete"] and self.table.deletes != "ignore":
            self.find_gone()
        counted = self.sql(f"SELECT ACTION, COUNT(*), SUM(OLD_ROWS) FROM {self.changes} GROUP BY ACTION")
        documents, old_rows = ({str(row[0]): int(row[place]) for row in counted} for place in (1, 2))
        self.end_rows(old_rows)
        self.insert(sum(documents.get(action, 0) for action in ("insert", "update", "version")))
        # Each statement sees what others have committed, and a second run would begin with a TRUNCATE.
        self.count_landed()
        return documents

    def count_landed(self) -> None:
        landed = self.sql.number(f"SELECT COUNT(*) FROM {self.table.landing}")
        self.agree("the landing table", landed, self.manifest["rows"])

    def agree(self, what: str, found: int, expected: int) -> None:
        if found != expected:
            raise Stop(f"count-mismatch: {what} has {found} rows, where {expected} were expected")

    def decide(self) -> None:
        table = self.table
        # The first half of a row's hash is the document's alone. A row made in a new way is no new version.
        same_document = "MAX(LEFT(t._ROW_HASH, 16)) = LEFT(s._ROW_HASH, 16)"
        is_fresh = f"MIN(t._LOADED_AT) >= {self.stale_before}"
        deletable = {"soft": "COUNT(t._ID) > COUNT(t._DELETED_AT)", "hard": "COUNT(t._ID) > 0", "ignore": "FALSE"}
        cases = [
            f"WHEN s._DELETED_AT IS NOT NULL THEN IFF({deletable[table.deletes]}, 'delete', 'keep')",
            "WHEN COUNT(t._ID) = 0 THEN 'insert'",
        ]
        if not self.how["repair"] and table.history == "append":
            cases.append(f"WHEN {is_fresh} THEN IFF({same_document}, 'keep', 'pass over')")
        elif not self.how["repair"]:
            cases.append(f"WHEN MAX(t._ROW_HASH) = s._ROW_HASH AND COUNT(t._DELETED_AT) = 0 AND {is_fresh} THEN 'keep'")
        if self.versioned:
            cases.append(f"WHEN NOT {same_document} THEN 'version'")
        self.sql(f"DELETE FROM {self.changes}")
        self.sql(
            f"""INSERT INTO {self.changes} ({", ".join(map(name, table.key))}, _ARRIVAL, ACTION, OLD_ROWS, SINCE)
            SELECT {self.keys("s")}, s._ARRIVAL, CASE {" ".join(cases)} ELSE 'update' END, COUNT(t._ID),
              {"MIN(t._VALID_FROM)" if self.versioned else "NULL"}
            FROM (
              SELECT {self.keys("l")}, l._ARRIVAL, l._ROW_HASH, l._DELETED_AT FROM {table.landing} AS l
              QUALIFY ROW_NUMBER() OVER (PARTITION BY {self.keys("l")} ORDER BY l._ARRIVAL DESC) = 1
            ) AS s
            LEFT JOIN {table.target} AS t ON {self.same_key("t", "s")}{self.current}
            GROUP BY {self.keys("s")}, s._ARRIVAL, s._ROW_HASH, s._DELETED_AT"""
        )
        if self.versioned and self.how["repair"]:
            # Where a current row was lost, the new one begins where the version before it ended.
            self.sql(
                f"""UPDATE {self.changes} AS c SET SINCE = e._VALID_TO
                FROM (
                  SELECT {self.keys("t")}, t._VALID_TO, t._DELETED_AT FROM {table.target} AS t
                  QUALIFY ROW_NUMBER() OVER (PARTITION BY {self.keys("t")} ORDER BY t._VALID_FROM DESC) = 1
                ) AS e
                WHERE {self.same_key("e", "c")} AND c.ACTION = 'insert' AND e._DELETED_AT IS NULL"""
            )

    def find_gone(self) -> None:
        """The batch has every document, or every one of its range, but for those that a new backfill has written."""
        table, limit = self.table, self.how["limit"]
        live = f"{table.target} AS t WHERE t._DELETED_AT IS NULL{self.current}"
        older = f" AND t._LOADED_AT < {self.stale_before}" if self.how["stale_before"] else ""
        within = f" AND t._RANGE = {literal(self.how['range'])}" if self.how["range"] else ""
        gone = self.sql.number(
            f"""INSERT INTO {self.changes} ({", ".join(map(name, table.key))}, ACTION, OLD_ROWS)
            SELECT {self.keys("t")}, 'delete', COUNT(*) FROM {live}{older}{within}
              AND NOT EXISTS (SELECT 1 FROM {self.changes} AS c WHERE {self.same_key("c", "t")})
            GROUP BY {self.keys("t")}"""
        )
        rows = self.sql.number(f"SELECT COUNT(*) FROM {live}")
        if limit and gone > max(rows * limit["percent"] // 100, limit["rows"]):
            raise Stop(f"mass-delete: {gone} of the table's {rows} rows are gone from the source")

    def end_rows(self, old_rows: dict[str, int]) -> None:
        target, matches = self.table.target, f"{self.same_key('t', 'c')}{self.current} AND c.ACTION = ?"
        ended = [f"_VALID_TO = {self.now}", "_IS_CURRENT = FALSE"] if self.versioned else []
        deleted = [
            f"_DELETED_AT = {self.now}",
            f"_LOADED_AT = {self.now}",
            f"_RUN_ID = {literal(self.manifest['run_id'])}",
        ]
        settings = {"update": [], "version": ended, "delete": [] if self.table.deletes == "hard" else deleted + ended}
        for action in sorted(settings.keys() & old_rows.keys()):
            if settings[action]:
                statement = f"UPDATE {target} AS t SET {', '.join(settings[action])} FROM {self.changes} AS c"
            else:
                statement = f"DELETE FROM {target} AS t USING {self.changes} AS c"
            self.agree(
                f"the step `{action}`", self.sql.number(f"{statement} WHERE {matches}", action), old_rows[action]
            )

    def insert(self, expected: int) -> None:
        table = self.table
        values = {column: f"s.{name(column)}" for column in table.columns}
        values |= {column: f"PARSE_JSON(s.{name(column)})" for column in table.variants}
        values |= {"_run_id": literal(self.manifest["run_id"]), "_loaded_at": self.now}
        if self.how["range"]:
            values["_range"] = literal(self.how["range"])
        if self.versioned:
            since = f"COALESCE(IFF(c.ACTION = 'version', NULL, c.SINCE), {self.now})"
            values |= {"_valid_from": since, "_is_current": "TRUE"}
        written = self.sql.number(
            f"""INSERT INTO {table.target} ({", ".join(map(name, values))})
            SELECT {", ".join(values.values())}
            FROM {self.changes} AS c JOIN {table.landing} AS s ON s._ARRIVAL = c._ARRIVAL
            WHERE c.ACTION IN ('insert', 'update', 'version')"""
        )
        self.agree("the step `insert`", written, expected)


class Ingest:
    def __init__(self, sql: Database) -> None:
        self.sql, self.id = sql, uuid.uuid4().hex
        self.config, self.ledger = sql.own("ETL_INGEST_CONFIG"), sql.own("ETL_MANIFEST_LEDGER")
        self.stage = sql.own("SOURCE_EXTRACTS")
        # By table: its manifests that are not applied, in their order.
        self.pending: dict[str, list[Manifest]] = {}
        # By table: why it goes no further in this run.
        self.stopped: dict[str, str] = {}
        # What could not be cleaned up. It holds no table up.
        self.untidy: list[str] = []

    def run(self) -> str:
        retry = self.sql.own("ETL_RETRY")
        # Whatever becomes of this run, the sweep starts another, until one ends with nothing pending.
        self.sql(f"INSERT INTO {retry} (EXECUTION) VALUES (?)", self.id)
        self.drain()
        self.clean_up()
        while self.activate():
            self.copy()
            self.apply()
            self.clean_up()
        waiting = self.note_waiting()
        with self.sql.transaction():
            self.sql(f"INSERT INTO {retry} (EXECUTION) SELECT EXECUTION FROM {retry}_STREAM WHERE 0 = 1")
            if waiting:
                self.sql(f"INSERT INTO {retry} (EXECUTION) VALUES (?)", self.id)
        if problems := [f"{table}: {problem}" for table, problem in self.stopped.items()] + self.untidy:
            raise RuntimeError("; ".join(problems))
        return f"{waiting} pending"

    def tables(self) -> list[Table]:
        """Dimensions come before the facts that refer to them."""
        rows = self.sql(
            f"""SELECT TABLE_NAME, TARGET_TABLE, LANDING_TABLE, HISTORY, DELETES, KEY_COLUMNS, VARIANT_COLUMNS,
              ALL_COLUMNS, COLUMN_TYPES, REFERS_TO, APPLIED_SEQUENCE, IS_ACTIVE, DEPLOYED_MILLIS
            FROM {self.config} ORDER BY LOAD_ORDER, TABLE_NAME"""
        )
        tables = []
        for row in rows:
            key, variants, columns, types, references = (list(filter(None, text.split(","))) for text in row[5:10])
            own, state = (row[0], row[1], row[2], row[3], row[4]), (int(row[10]), bool(row[11]), int(row[12]))
            tables.append(Table(*own, key, variants, columns, types, references, *state))
        return tables

    def audit(self, manifest: Manifest, stage: str, outcome: str, message: str = "", **counts: int) -> None:
        columns = "".join(f", {count.upper()}_ROWS" for count in counts)
        self.sql(
            f"""INSERT INTO {self.sql.own("ETL_AUDIT")}
              (AUDITED_AT, EXECUTION, TABLE_NAME, SEQUENCE_NUMBER, STAGE, OUTCOME, MESSAGE, MANIFEST_ROWS{columns})
            SELECT CURRENT_TIMESTAMP(), ?, ?, ?, ?, ?, NULLIF(?, ''), ?{", ?" * len(counts)}""",
            *(self.id, manifest["table"], manifest["sequence"], stage, outcome, message, manifest["rows"]),
            *counts.values(),
        )

    def stop(self, manifest: Manifest, stage: str, problem: str, outcome: str = "failed") -> None:
        problem = self.stopped[manifest["table"]] = f"manifest {manifest['sequence']}: {problem}"[:1000]
        self.sql(f"UPDATE {self.config} SET PROBLEM = ? WHERE TABLE_NAME = ?", problem, manifest["table"])
        self.audit(manifest, stage, outcome, problem)

    def mark(self, manifest: Manifest, status: str) -> None:
        self.sql(
            f"""UPDATE {self.ledger} SET STATUS = ?
            WHERE TABLE_NAME = ? AND SEQUENCE_NUMBER = ? AND COMMIT_ID = ? AND STATUS = 'pending'""",
            *(status, manifest["table"], manifest["sequence"], manifest["commit"]),
        )

    def drain(self) -> None:
        """One statement reads the stream and writes the ledger, so a manifest is always in one of the two."""
        self.sql(
            f"""INSERT INTO {self.ledger} (TABLE_NAME, SEQUENCE_NUMBER, COMMIT_ID, MANIFEST, STATUS, ARRIVED_AT)
            SELECT AS_VARCHAR(i.MANIFEST['table']), AS_INTEGER(i.MANIFEST['sequence']),
              AS_VARCHAR(i.MANIFEST['commit']), TO_JSON(OBJECT_DELETE(AS_OBJECT(i.MANIFEST), 'position')),
              IFF(AS_VARCHAR(i.MANIFEST['commit']) IS NULL, 'foreign', 'pending'), CURRENT_TIMESTAMP()
            FROM {self.sql.own("SOURCE_EXTRACT_STREAM")} AS i
            WHERE i.MANIFEST IS NOT NULL"""
        )
        pending = f"SELECT DISTINCT SEQUENCE_NUMBER, MANIFEST FROM {self.ledger} WHERE STATUS = 'pending'"
        for _, text in self.sql(f"{pending} ORDER BY SEQUENCE_NUMBER"):
            manifest = json.loads(text)
            self.pending.setdefault(manifest["table"], []).append(manifest)

    def activate(self) -> bool:
        """Stage 1. Returns whether any table has a manifest to apply."""
        reached: dict[str, int] = {}
        any_active = False
        for table in self.tables():
            manifest = None
            try:
                manifest = None if table.name in self.stopped else self.next_with_work(table)
            except Exception as error:
                self.stop(self.pending[table.name][0], "activate", str(error))
            reached[table.name] = table.applied
            if manifest and self.may_go(table, manifest, reached, "activate"):
                self.sql(f"UPDATE {self.config} SET IS_ACTIVE = TRUE WHERE TABLE_NAME = ?", table.name)
                reached[table.name], any_active = manifest["sequence"], True
        return any_active

    def next_with_work(self, table: Table) -> Manifest | None:
        """Moves past the manifests that are applied already, given up, or empty."""
        queue = self.pending.get(table.name, [])
        restart = max((own["sequence"] for own in queue if own.get("supersedes")), default=0)
        while queue:
            manifest = queue[0]
            if manifest["version"] > MANIFEST_VERSION:
                raise Stop("newer-format: a later Alluvia wrote it; run that one's `deploy`")
            if manifest["sequence"] <= table.applied or manifest["sequence"] < restart:
                self.pass_over(manifest, manifest["sequence"] < restart)
            elif manifest["sequence"] not in (table.applied + 1, restart):
                return None
            else:
                check_shape(table, manifest)
                if manifest["rows"] or manifest["merge"]["complete"]:
                    return manifest
                with self.sql.transaction():
                    self.begin_versions(table)
                    self.advance(table, manifest, 0)
                    self.audit(manifest, "activate", "empty")
            queue.pop(0)
        return None

    def pass_over(self, manifest: Manifest, is_superseded: bool) -> None:
        applied = self.sql(
            f"""SELECT DISTINCT COMMIT_ID FROM {self.ledger}
            WHERE TABLE_NAME = ? AND SEQUENCE_NUMBER = ? AND STATUS IN ('applied', 'cleared')""",
            *(manifest["table"], manifest["sequence"]),
        )
        is_duplicate = any(row[0] == manifest["commit"] for row in applied)
        if applied and not is_duplicate and not is_superseded:
            raise Stop("sequence-reused: another manifest was applied under this number")
        outcome = "duplicate" if is_duplicate else "superseded"
        with self.sql.transaction():
            self.mark(manifest, outcome)
            self.audit(manifest, "activate", outcome)

    def may_go(self, table: Table, manifest: Manifest, reached: dict[str, int], stage: str) -> bool:
        """A fact follows the manifests that its dimensions had when it was written."""
        for reference in table.references:
            if reference in self.stopped:
                self.stop(manifest, stage, f"blocked: it refers to `{reference}`, which has stopped", "blocked")
                return False
        return all(reached.get(reference, 0) >= manifest["after"].get(reference, 0) for reference in table.references)

    def copy(self) -> None:
        """Stage 2."""
        for table in self.tables():
            if table.active:
                manifest = self.pending[table.name][0]
                try:
                    self.audit(manifest, "copy", "loaded", loaded=self.copy_parts(table, manifest))
                except Exception as error:
                    self.stop(manifest, "copy", str(error))

    def copy_parts(self, table: Table, manifest: Manifest) -> int:
        self.sql(f"TRUNCATE TABLE {table.landing}")
        expected = {f"{manifest['folder']}/{part['path']}": part["rows"] for part in manifest["parts"]}
        paths, loaded = list(expected), {}
        for start in range(0, len(paths), FILES_PER_COPY):
            some = paths[start : start + FILES_PER_COPY]
            # The manifest says what has been loaded, and not COPY's own history. NULL_IF is `\N` by default.
            copied = self.sql(
                f"""COPY INTO {table.landing} FROM @{self.stage} FILES = ({", ".join(map(literal, some))})
                FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ())
                MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE ON_ERROR = ABORT_STATEMENT FORCE = TRUE"""
            )
            rows = {str(row[0]).rpartition("/")[2]: int(row[3]) for row in copied if len(row) > 3}
            loaded |= {path: rows.get(path.rpartition("/")[2], 0) for path in some}
            self.sql(
                f"""INSERT INTO {self.sql.own("ETL_COPY_AUDIT")}
                  (EXECUTION, TABLE_NAME, SEQUENCE_NUMBER, PATH, MANIFEST_ROWS, LOADED_ROWS)
                VALUES {", ".join(["(?, ?, ?, ?, ?, ?)"] * len(some))}""",
                *(
                    value
                    for path in some
                    for value in (self.id, table.name, manifest["sequence"], path, expected[path], loaded[path])
                ),
            )
        total = sum(loaded.values())
        if loaded != expected or total != manifest["rows"]:
            wrong = sum(loaded[path] != rows for path, rows in expected.items())
            raise Stop(f"count-mismatch: COPY loaded {total} rows of {manifest['rows']}; parts that differ: {wrong}")
        return total

    def apply(self) -> None:
        """Stage 3."""
        reached: dict[str, int] = {}
        for table in self.tables():
            manifest = self.pending[table.name][0] if table.active and table.name not in self.stopped else None
            if manifest and self.may_go(table, manifest, reached, "apply"):
                try:
                    self.apply_manifest(table, manifest)
                    self.pending[table.name].pop(0)
                except Exception as error:
                    self.stop(manifest, "apply", str(error))
            reached[table.name] = table.applied

    def apply_manifest(self, table: Table, manifest: Manifest) -> None:
        with self.sql.transaction():
            self.begin_versions(table)
            before = self.sql.number(f"SELECT COUNT(*) FROM {table.target}")
            done = Merge(self.sql, table, manifest).run()
            self.advance(table, manifest, self.sql.number(f"SELECT COUNT(*) FROM {table.target}") - before)
            self.audit(
                manifest,
                "apply",
                "applied",
                inserted=done.get("insert", 0),
                updated=done.get("update", 0) + done.get("version", 0),
                deleted=done.get("delete", 0),
                unchanged=done.get("keep", 0),
                passed_over=done.get("pass over", 0),
            )

    def begin_versions(self, table: Table) -> None:
        """Makes a first version of each row that was loaded under another history mode."""
        if table.history == "scd2":
            self.sql(
                f"""UPDATE {table.target}
                SET _VALID_FROM = _LOADED_AT, _VALID_TO = IFF(_DELETED_AT IS NULL, NULL, _LOADED_AT),
                  _IS_CURRENT = _DELETED_AT IS NULL
                WHERE _IS_CURRENT IS NULL AND _VALID_TO IS NULL"""
            )

    def advance(self, table: Table, manifest: Manifest, added: int) -> None:
        """Rows that the table has lost stay missing from its count, until a repair or a new backfill."""
        rows = f"TABLE_ROWS + {added}"
        if manifest["recounts"]:
            rows = str(self.sql.number(f"SELECT COUNT(*) FROM {table.target}"))
        moved = self.sql.number(
            f"""UPDATE {self.config} SET APPLIED_SEQUENCE = ?, TABLE_ROWS = {rows}, PROBLEM = NULL
            WHERE TABLE_NAME = ? AND APPLIED_SEQUENCE = ?""",
            *(manifest["sequence"], table.name, table.applied),
        )
        if moved != 1:
            raise Stop("lost-swap: another run has applied it")
        self.mark(manifest, "applied")
        table.applied = manifest["sequence"]

    def tidy(self, statement: str) -> bool:
        try:
            self.sql(statement)
        except Exception as error:
            self.untidy.append(f"{statement}: {error}")
            return False
        return True

    def clean_up(self) -> None:
        """Stage 4."""
        active = [table for table in self.tables() if table.active]
        for table in active:
            self.tidy(f"TRUNCATE TABLE IF EXISTS {table.landing}")
        if active:
            self.sql(f"DELETE FROM {self.sql.own('ETL_CHANGES')}")
            self.sql(f"UPDATE {self.config} SET IS_ACTIVE = FALSE WHERE IS_ACTIVE")
        finished = "STATUS IN ('applied', 'superseded')"
        manifests = self.sql(f"SELECT DISTINCT MANIFEST FROM {self.ledger} WHERE {finished}")
        folders = filter(None, (json.loads(row[0])["folder"] for row in manifests))
        if manifests and all(self.tidy("REMOVE " + literal(f"@{self.stage}/{folder}/")) for folder in folders):
            self.sql(
                f"UPDATE {self.ledger} SET STATUS = IFF(STATUS = 'applied', 'cleared', 'dropped') WHERE {finished}"
            )

    def note_waiting(self) -> int:
        """Returns how many manifests are pending."""
        applied = {table.name: table.applied for table in self.tables()}
        waiting = [queue[0] for table, queue in self.pending.items() if queue and table not in self.stopped]
        missing = set()
        for manifest in waiting:
            needed = manifest["after"] | {manifest["table"]: manifest["sequence"] - 1}
            for table in needed.keys() & applied.keys():
                arrived = {own["sequence"] for own in self.pending.get(table, [])}
                numbers = set(range(applied[table] + 1, needed[table] + 1)) - arrived
                missing |= {f"manifests/{table}/{number:012}.json" for number in numbers}
            if manifest["table"] not in applied:
                reason = "the table is not deployed"
            elif manifest["sequence"] > applied[manifest["table"]] + 1:
                reason = f"manifest {applied[manifest['table']] + 1} has not arrived"
            else:
                reason = "a manifest of a table that it refers to has not been applied"
            self.audit(manifest, "activate", "waiting", reason)
        overdue = f"STATUS = 'pending' AND ARRIVED_AT < DATEADD(MINUTE, -{PIPE_MINUTES}, CURRENT_TIMESTAMP())"
        if missing and self.sql.number(f"SELECT COUNT(*) FROM {self.ledger} WHERE {overdue}"):
            # The pipe never tries a file again that it has failed to load, or was not told of.
            self.tidy(
                f"""COPY INTO {self.sql.own("SOURCE_EXTRACT_INFO")} (MANIFEST, FILE_NAME)
                FROM (SELECT $1, METADATA$FILENAME FROM @{self.stage})
                FILES = ({", ".join(map(literal, sorted(missing)[:FILES_PER_COPY]))})
                FILE_FORMAT = (TYPE = JSON) FORCE = TRUE"""
            )
        return sum(map(len, self.pending.values()))


def run(session: Session, schema: str) -> str:
    """`schema` is the qualified name of the one with the control tables."""
    return Ingest(Database(session, schema)).run()
