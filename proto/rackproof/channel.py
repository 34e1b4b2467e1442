"""The gRPC settings that client and server must agree on."""

import base64

import grpc

# The collector's own CA signs for it and nothing else, so trusting it says all that a host name
# would. A fixed name lets a client dial any address that leads there, through NAT or a tunnel too.
SERVER_NAME = "rackproof-collector"
CA_NAME = "Rackproof CA"

HEARTBEAT_SECONDS = 10.0
"""An agent sends something at least this often."""
LONGEST_BACKOFF_SECONDS = 5.0
"""An agent tries to reconnect at least this often."""

_KEEPALIVE_MS = 20_000

CLIENT_OPTIONS = (
    ("grpc.ssl_target_name_override", SERVER_NAME),
    # Otherwise https_proxy captures cluster addresses, and even loopback.
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # Otherwise a new channel inherits the back-off of the last, which grows to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_reconnect_backoff_ms", int(LONGEST_BACKOFF_SECONDS * 1000)),
    ("grpc.max_receive_message_length", -1),
)

SERVER_OPTIONS = (
    # Otherwise a second collector shares the port in silence.
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
    # A whole fleet reconnects at once after a restart.
    ("grpc.server.max_pending_requests", 65_536),
    ("grpc.server.max_pending_requests_hard_limit", 65_536),
    # Otherwise a call that waits 30 seconds for a busy collector is cancelled, whatever its own deadline.
    ("grpc.server_max_unrequested_time_in_server", 3600),
)


def options_for(ca_certificate: str) -> tuple[tuple[str, str | int], ...]:
    """A site's CA signs for other hosts too, so under it the name that is dialled must match."""
    if _is_our_own(ca_certificate):
        return CLIENT_OPTIONS
    return tuple(option for option in CLIENT_OPTIONS if option[1] != SERVER_NAME)


def _is_our_own(ca_certificate: str) -> bool:
    parts = ca_certificate.split("-----")
    try:
        return len(parts) == 5 and CA_NAME.encode() in base64.b64decode(parts[2])
    except ValueError:
        return False


def trusting(ca_certificate: str) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(ca_certificate.encode())


def bearer(secret: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {secret}"),)
