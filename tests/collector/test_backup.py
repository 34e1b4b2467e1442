"""Backups of a store that has the first release's schema."""

import contextlib
import sqlite3

import pytest

from collector.store import location
from collector.store.backup import back_up, restore
from collector.store.database import open_database
from rackproof.state import StateError

pytestmark = pytest.mark.sqlite


@pytest.fixture
def state(tmp_path):
    folder = tmp_path / "state"
    folder.mkdir()
    (folder / "ca.pem").write_text("a CA")
    open_database(folder / "collector.db", "0001").dispose()
    return folder


def test_a_backup_may_hold_more_than_a_build_may(state, tmp_path, monkeypatch):
    monkeypatch.setattr("rackproof.archives.MOST_MEMBERS", 3)
    monkeypatch.setattr("rackproof.archives.MOST_BYTES", 3)
    (state / "files").mkdir()
    for number in range(5):
        (state / "files" / f"{number}.log").write_text("line")
    back_up(state, None, tmp_path / "backup", with_files=True)

    restore(tmp_path / "backup", tmp_path / "new", None)

    assert [path.read_text() for path in (tmp_path / "new/files").iterdir()] == ["line"] * 5


def test_a_restored_database_still_suits_the_release_that_wrote_it(state, tmp_path):
    back_up(state, None, tmp_path / "backup", with_files=True)

    restore(tmp_path / "backup", tmp_path / "new", None)

    with contextlib.closing(sqlite3.connect(tmp_path / "new/collector.db")) as db:
        assert db.execute("SELECT * FROM alembic_version").fetchall() == [("0001",)]


def test_a_database_from_a_later_release_is_not_restored(state, tmp_path):
    with contextlib.closing(sqlite3.connect(state / "collector.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    back_up(state, None, tmp_path / "backup", with_files=True)

    with pytest.raises(StateError, match="written by a newer collector"):
        restore(tmp_path / "backup", tmp_path / "new", None)


def test_files_on_a_disk_that_is_not_mounted_are_not_left_out_in_silence(state, tmp_path):
    (state / "files").symlink_to(tmp_path / "unmounted")

    with pytest.raises(StateError, match="unmounted, which is missing"):
        back_up(state, None, tmp_path / "backup", with_files=True)

    assert not (tmp_path / "backup").exists()


def test_a_database_of_no_bytes_is_as_good_as_lost(state):
    (state / "collector.db").write_bytes(b"")

    with pytest.raises(StateError, match=r"has lost its collector\.db"):
        location.open_for(state, None)
