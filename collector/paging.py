"""Cutting an answer into pages that gRPC's default limit of 4 MiB lets through.

Merging the pages in order, as protobuf's `MergeFrom` does, gives the answer back.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

T = TypeVar("T")
M = TypeVar("M", bound=Message)

PAGE_BYTES = 2**19
# What an item's tag and length add, at most.
_FRAMING = 8


def _size(item: object) -> int:
    if isinstance(item, tuple):
        return sum(map(_size, item))
    return _FRAMING + (item.ByteSize() if isinstance(item, Message) else len(str(item).encode()))


def grouped(items: Iterable[T]) -> Iterator[list[T]]:
    """A page's worth at a time. An item that is larger than a page goes alone."""
    page: list[T] = []
    room = PAGE_BYTES
    for item in items:
        if (needed := _size(item)) > room and page:
            yield page
            page, room = [], PAGE_BYTES
        page.append(item)
        room -= needed
    if page:
        yield page


def split(message: M) -> Iterator[M]:
    """A large message becomes its single fields, and then its lists and maps in parts."""
    if message.ByteSize() <= PAGE_BYTES:
        yield message
        return
    kind: Callable[..., M] = type(message)
    fields: list[tuple[Any, Any]] = list(message.ListFields())
    yield kind(**{field.name: value for field, value in fields if not field.is_repeated})
    for field, value in fields:
        if field.message_type and field.message_type.GetOptions().map_entry:
            yield from (kind(**{field.name: dict(part)}) for part in grouped(value.items()))
        elif field.is_repeated:
            yield from (kind(**{field.name: part}) for part in grouped(value))


def continued(items: Iterable[M], key: str) -> Iterator[list[M]]:
    """Like `grouped`, but an item that is larger than a page goes in parts, which all have its `key`."""
    for first, *others in grouped(items):
        for part in split(first):
            setattr(part, key, getattr(first, key))
            yield [part, *others]  # One that has several parts is alone in its group.


def rejoined(parts: Iterable[M], key: str) -> Iterator[M]:
    """The items that `continued` was given."""
    for _, (first, *others) in itertools.groupby(parts, operator.attrgetter(key)):
        for part in others:
            first.MergeFrom(part)
        yield first
