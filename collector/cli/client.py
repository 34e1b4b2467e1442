"""Finding the collector, and turning its refusals into messages and exit codes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

from collector.cli.options import Exit, Failure
from collector.client_config import FILE_NAME, ClientConfig, ConfigError
from collector.wording import UNREADABLE
from rackproof.channel import bearer, options_for, trusting
from rackproof.state import default_folder
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

TIMEOUT = 60
"""For a call that is not a stream."""

# Otherwise an address that drops packets takes twenty seconds to give up on.
_PATIENCE = ("grpc.min_reconnect_backoff_ms", 8000)


class NotConfigured(Failure):
    """Nobody named a collector, and there is none in the default state folder."""


def find_config(path: Path | None) -> ClientConfig:
    named = path or os.environ.get("RACKPROOF_CONFIG")
    default = default_folder("collector") / FILE_NAME
    if not named and not os.access(default, os.F_OK):
        raise NotConfigured(
            f"no collector is configured: there is no {default}. Start one with `collector serve`, "
            "or name its operator.yaml with --config or RACKPROOF_CONFIG.",
            Exit.UNREACHABLE,
        )
    try:
        return ClientConfig.read(Path(named or default))
    except ConfigError as error:
        raise Failure(str(error)) from None


@contextlib.contextmanager
def connect(path: Path | None) -> Iterator[OperatorServiceStub]:
    with open_channel(path) as channel:
        yield OperatorServiceStub(channel)


@contextlib.contextmanager
def open_channel(path: Path | None) -> Iterator[grpc.Channel]:
    config = find_config(path)

    def authorise(_context: object, callback: Any) -> None:
        callback(bearer(config.secret), None)

    credentials = grpc.composite_channel_credentials(
        trusting(config.ca_certificate),
        grpc.metadata_call_credentials(authorise, "bearer"),  # type: ignore[arg-type]
    )
    options = (*options_for(config.ca_certificate), _PATIENCE)
    with grpc.secure_channel(config.address, credentials, options) as channel:
        try:
            yield channel
        except grpc.RpcError as error:
            raise _failure(error, config.address) from None


def _failure(error: grpc.RpcError, address: str) -> Failure:
    code, details = error.code(), error.details() or ""
    if code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
        return Failure(details)
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        return Failure(f"the request is too large for the collector: {details}")
    if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return Failure(f"the collector at {address} refused: {details}", Exit.UNREACHABLE)
    if details.startswith(UNREADABLE):
        return Failure(f"the collector at {address} {details}", Exit.UNREACHABLE)
    if "handshake" in details.lower() and "verif" in details.lower():
        return Failure(
            f"the server at {address} is not the collector that issued this credential.", Exit.UNREACHABLE
        )
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        cause = details.rpartition(": ")[2]
        return Failure(f"cannot reach the collector at {address} ({cause}). Is it running?", Exit.UNREACHABLE)
    return Failure(f"the collector at {address} failed: {details}", Exit.UNREACHABLE)
