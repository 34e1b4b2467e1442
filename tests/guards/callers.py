"""Calls made by hand, so that a test can say what no command and no agent would."""

import itertools
import queue
import secrets

import grpc

from collector.client_config import ClientConfig
from rackproof.channel import CLIENT_OPTIONS, bearer, trusting
from rackproof.v1 import agent_pb2, operator_pb2
from rackproof.v1.agent_pb2_grpc import AgentServiceStub
from rackproof.v1.operator_pb2_grpc import OperatorServiceStub

WITH_DEFAULT_LIMIT = tuple(option for option in CLIENT_OPTIONS if "message_length" not in option[0])
PATIENCE = 120


class Line:
    """A channel that keeps gRPC's default limit, and the operator's secret."""

    def __init__(self, cluster):
        config = ClientConfig.read(cluster.config)
        self.channel = grpc.secure_channel(
            config.address, trusting(config.ca_certificate), WITH_DEFAULT_LIMIT
        )
        self.operator, self.secret = OperatorServiceStub(self.channel), config.secret
        self.as_operator = {"metadata": bearer(config.secret), "timeout": PATIENCE}

    def token(self, role, ttl=None):
        request = operator_pb2.CreateTokenRequest(role=f"ROLE_{role.upper()}", ttl_seconds=ttl)
        return self.operator.CreateToken(request, **self.as_operator)

    def revoke(self, **target):
        self.operator.RevokeToken(operator_pb2.RevokeTokenRequest(**target), **self.as_operator)


class Outbox(queue.SimpleQueue):
    """The requests of a stream that stays open until None is put."""

    def __init__(self, *first):
        for message in first:
            self.put(message)

    def messages(self):
        return iter(self.get, None)


class Puppet:
    """A node that has joined, and says only what it is told to."""

    def __init__(self, line, name):
        self.name, self.secret, self.stub = name, secrets.token_urlsafe(32), AgentServiceStub(line.channel)
        self.as_itself = {"metadata": bearer(self.secret), "timeout": PATIENCE}
        self._sequence = itertools.count(1)
        request = agent_pb2.EnrolRequest(name=name, secret=self.secret)
        self.stub.Enrol(request, metadata=bearer(line.token("join").secret))

    def connect(self, **hello):
        self._outbox = Outbox(agent_pb2.ConnectRequest(hello=agent_pb2.Hello(instance="one", **hello)))
        self.stream = self.stub.Connect(self._outbox.messages(), **self.as_itself)
        self.hear("welcome")
        return self

    def leave(self):
        self._outbox.put(None)
        self.stream.cancel()

    def say(self, **body):
        self._outbox.put(agent_pb2.ConnectRequest(**body))

    def hear(self, kind):
        return next(getattr(message, kind) for message in self.stream if message.HasField(kind))

    def offer(self, job):
        offer = agent_pb2.Offer(job=job, addresses=["127.0.0.1/8"], host="one", port=1, ranks=1, details="{}")
        self.say(offer=offer)

    def record(self, job, **body):
        """Returns once the collector has dealt with it, and so with all that was said before."""
        record = agent_pb2.Record(sequence=next(self._sequence), job=job, **body)
        self.say(records=agent_pb2.Records(epoch="one", records=[record]))
        self.hear("acknowledge")


def outcome(call):
    """The status and details with which a call ends, when it is read to its end."""
    try:
        if hasattr(answer := call(), "__next__"):
            list(answer)
    except grpc.RpcError as error:
        return error.code(), error.details()
    return grpc.StatusCode.OK, ""
