import asyncio
import os

import grpc

from agent.spool import OpenJob
from agent.uploads import Uploader
from rackproof.v1.agent_pb2 import UploadResponse
from tests.agent.parts import request

DATA = bytes(range(256)) * 4000


def send(outbox, spool, stored, on_piece=lambda: None):
    """Upload to a collector that has `stored` already, and return the offsets that were sent."""
    offsets = []

    async def upload(piece):
        offsets.append(piece.offset)
        assert len(offsets) < 100
        file = stored.setdefault(piece.name, bytearray())
        file[piece.offset : piece.offset + len(piece.data)] = piece.data
        on_piece()
        return UploadResponse(size=len(file))

    asyncio.run(Uploader(outbox, spool, upload).send_all())
    return offsets


def add(folder, name, data):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


def test_an_upload_resumes_where_the_collector_is_and_then_frees_the_disk(tmp_path, spool):
    add(tmp_path / "out", "job-1/artifacts/data", DATA)
    add(tmp_path / "out", "job-1/artifacts/empty", b"")
    stored = {"artifacts/data": bytearray(DATA[:900_000])}

    assert send(tmp_path / "out", spool, stored) == [0, 900_000, 0]

    assert stored == {"artifacts/data": DATA, "artifacts/empty": b""}
    assert list((tmp_path / "out").iterdir()) == []


def test_a_running_jobs_files_are_kept(tmp_path, spool):
    log = add(tmp_path / "out", "job-1/logs/rank-0.log", b"so far\n")
    spool.save(OpenJob(request(), [], {}))

    send(tmp_path / "out", spool, {})

    assert log.exists()


def test_a_file_that_shrinks_and_a_strangers_files_hold_up_no_other(tmp_path, spool):
    shrinking = add(tmp_path / "out", "job-1/artifacts/a", DATA)
    add(tmp_path / "out", "job-1/artifacts/b", b"whole")
    strangers = [add(tmp_path / "out", name, b"mine") for name in ("notes-1", "backup/logs/old.log")]
    stored = {}

    send(tmp_path / "out", spool, stored, on_piece=lambda: os.truncate(shrinking, 0))

    assert stored["artifacts/b"] == b"whole"
    assert all(path.exists() for path in strangers)


def test_a_file_that_the_collector_refuses_by_its_size_is_not_offered_again(tmp_path, spool, monkeypatch):
    monkeypatch.setattr("agent.uploads._LIVE_SECONDS", 0)
    add(tmp_path / "out", "job-1/logs/rank-0.log", DATA)
    spool.save(OpenJob(request(), [], {}))
    sizes = []

    async def refuse(piece):
        sizes.append(piece.size)
        raise grpc.aio.AioRpcError(grpc.StatusCode.INVALID_ARGUMENT, None, None)

    uploader = Uploader(tmp_path / "out", spool, refuse)
    for _ in range(2):
        asyncio.run(uploader.send_all())

    assert sizes == [len(DATA)]
