"""A store that has gone back to a backup, while its agents have not."""

import pytest

from collector.model import Verdict
from rackproof.v1 import agent_pb2 as pb
from rackproof.v1.common_pb2 import CAUSE_COMPLETED, Measurement
from tests.collector.streams import Streams

ENDING = pb.Ending(cause=CAUSE_COMPLETED)


def send(rig, key, epoch, first, *values):
    """A value of None is the job's ending."""
    records = [
        pb.Record(sequence=sequence, job=key, ending=ENDING)
        if value is None
        else pb.Record(
            sequence=sequence, job=key, measurement=Measurement(metric="m", value=value, nodes=["a"])
        )
        for sequence, value in enumerate(values, first)
    ]
    rig.send("a", records=pb.Records(epoch=epoch, records=records))


@pytest.mark.parametrize("epoch", ["old", "new"])
@pytest.mark.parametrize(("first", "verdict"), [(3, Verdict.PASS), (5, Verdict.INCONCLUSIVE)])
def test_a_resumed_job_passes_only_if_none_of_its_records_is_missing(tmp_path, epoch, first, verdict):
    with Streams(tmp_path, "a") as rig:
        _, earlier = rig.start_job("a")
        send(rig, earlier, "old", 1, 0, None)
        run, key = rig.start_job("a")
        rig.restart()
        rig.connect("a", jobs=[pb.KnownJob(job=key, phase=pb.KnownJob.PHASE_ENDED)])

        send(rig, key, epoch, first, 7, None)

        assert rig.outcome(run).verdict is verdict
        assert [each.value for each in rig.core.runs.measurements_of(key.id)] == [7]


def test_an_attempt_that_the_store_has_forgotten_does_not_end_the_next(tmp_path):
    with Streams(tmp_path, "a") as rig:
        rig.hang_up("a")
        run = rig.submit("a")
        forgotten = pb.JobKey(id=run.jobs[0].id, attempt=1)
        rig.restart()

        rig.connect("a", jobs=[pb.KnownJob(job=forgotten, phase=pb.KnownJob.PHASE_ENDED)])
        send(rig, forgotten, "e", 4, 1, None)

        assert rig.outcome(run) is None
        key = rig.core.fleet["a"].holding
        rig.send("a", offer=pb.Offer(job=key, addresses=["127.0.0.1/8"], ranks=1))
        send(rig, key, "e", 6, 2, None)
        assert rig.outcome(run).verdict is Verdict.PASS
        assert [each.value for each in rig.core.runs.measurements_of(key.id)] == [2]
