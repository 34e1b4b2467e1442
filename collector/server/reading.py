"""Reading the store on behalf of a call."""

from collections.abc import Callable
from typing import TypeVar

import grpc
from sqlalchemy import Connection

from collector.server.auth import Context
from collector.server.core import Core
from rackproof.state import StateError

T = TypeVar("T")


async def read(core: Core, context: Context, query: Callable[[Connection], T]) -> T:
    """An outage of the database ends the call as one of the collector does, so that clients try again."""
    try:
        return await core.read(query)
    except StateError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
