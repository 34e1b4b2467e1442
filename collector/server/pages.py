"""Sending an answer page by page."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import TypeVar

from collector.server.auth import Context, confirm
from collector.store.credentials import Credential

T = TypeVar("T")


async def paged(caller: Credential, context: Context, pages: Iterator[T]) -> AsyncIterator[T]:
    """Each is made on a thread, and only once the client has taken the last."""
    while (page := await asyncio.to_thread(next, pages, None)) is not None:
        await confirm(caller, context)
        yield page
