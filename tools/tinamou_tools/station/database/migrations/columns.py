"""Columns of one type, for the scripts. A change here would change what released scripts do."""

from typing import Any

from sqlalchemy import Column


def key_columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name in names]


def not_null(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]
