"""Column types that hold on PostgreSQL whatever SQLite holds, and give back the same.

A value that the database refuses stops the collector, and an agent would send it again at every start.
"""

import json
import math

import sqlalchemy
from sqlalchemy import Dialect, TypeDecorator

# A noncharacter, which Unicode sets aside for such use.
_ESCAPE = "\uffff"


class _AnyText(TypeDecorator[str]):
    """PostgreSQL's text cannot hold NUL."""

    impl, cache_ok = sqlalchemy.Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)


class _AnyJson(TypeDecorator[object]):
    """PostgreSQL's JSON cannot hold NaN or an infinity."""

    impl, cache_ok = sqlalchemy.Text, True

    def process_bind_param(self, value: object, dialect: Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> object:
        return value and json.loads(value)


class _NanIsNull(TypeDecorator[float]):
    """As SQLite has it."""

    impl, cache_ok = sqlalchemy.Double, True

    def process_bind_param(self, value: float | None, dialect: Dialect) -> float | None:
        return None if value is None or math.isnan(value) else value


Text = sqlalchemy.Text().with_variant(_AnyText(), "postgresql")
JSON = sqlalchemy.JSON().with_variant(_AnyJson(), "postgresql")
Double = sqlalchemy.Double[float]().with_variant(_NanIsNull(), "postgresql")
Integer = sqlalchemy.Integer().with_variant(sqlalchemy.BigInteger(), "postgresql")
"""Of 64 bits. SQLite numbers rows only in a column that is spelt INTEGER."""
