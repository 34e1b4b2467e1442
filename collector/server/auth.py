"""Finding out who is calling, and whether they may."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, NoReturn, TypeVar

import grpc

from collector.store.credentials import Credential, CredentialStore, Role

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

READERS = (Role.VIEWER, Role.OPERATOR)
_RECHECK_SECONDS = 0.5


async def authorise(credentials: CredentialStore, context: Context, *roles: Role) -> Credential:
    """Ends the call unless its credential is in force and has one of `roles`."""
    header = next((value for key, value in context.invocation_metadata() or () if key == "authorization"), "")
    credential = credentials.find(str(header).removeprefix("Bearer "))
    if credential is None:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the credential is not one of this collector's.")
    await confirm(credential, context)
    if credential.role not in roles:
        await context.abort(
            grpc.StatusCode.PERMISSION_DENIED,
            f"this needs the role {' or '.join(roles)}, and the credential has the role {credential.role}.",
        )
    return credential


async def confirm(caller: Credential, context: Context) -> None:
    """Ends the call unless its credential is still in force, which any long wait puts in doubt."""
    if refusal := caller.refusal(time.time()):
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal)


async def while_in_force(caller: Credential, context: Context, items: AsyncIterable[T]) -> AsyncIterator[T]:
    """A stream in either direction, which ends with its credential even while it is idle."""
    iterator = aiter(items)
    while True:
        coming = asyncio.ensure_future(anext(iterator, None))
        try:
            while not coming.done():
                await asyncio.wait([coming], timeout=_RECHECK_SECONDS)
                await confirm(caller, context)
        finally:
            coming.cancel()
        if (item := coming.result()) is None:
            return
        yield item


async def refuse(context: Context, message: str) -> NoReturn:
    """End the call for bad input."""
    # The message travels in a header, and gRPC drops the call if those pass 8 KiB once escaped.
    await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message.encode()[:2000].decode(errors="ignore"))
