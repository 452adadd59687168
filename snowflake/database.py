"""What the procedure needs of its session, and of a table's configuration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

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
