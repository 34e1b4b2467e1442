"""Records that an agent sends again."""

from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.common_pb2 import Measurement
from tests.collector.streams import Streams


def test_a_batch_counts_once_within_a_commit_after_another_spools_and_across_a_restart(tmp_path):
    with Streams(tmp_path, "a") as rig:
        _, key = rig.start_job("a")

        def send(*batches):
            """All before one commit."""
            for epoch, sequence in batches:
                measurement = Measurement(metric=epoch, value=sequence, nodes=["a"])
                record = pb.Record(sequence=sequence, job=key, measurement=measurement)
                session.receive(pb.ConnectRequest(records=pb.Records(epoch=epoch, records=[record])))

        session = rig.service._sessions["a"]
        rig.do(lambda: send(("x", 1), ("x", 1), ("y", 1), ("x", 2), ("x", 1)))
        rig.do(lambda: send(("x", 2), ("y", 1), ("x", 3), ("y", 1)))
        rig.do(lambda: send(("x", 3), ("y", 2)))
        rig.restart()
        rig.connect("a", jobs=[pb.KnownJob(job=key, phase=pb.KnownJob.PHASE_RUNNING)])
        session = rig.service._sessions["a"]
        rig.do(lambda: send(("y", 2), ("x", 3), ("x", 4)))

        stored = [f"{m.metric}{m.value:g}" for m in rig.core.runs.measurements_of(key.id)]
        assert stored == ["x1", "y1", "x2", "x3", "y2", "x4"]
