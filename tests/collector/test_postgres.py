import pytest
from sqlalchemy import delete, select

from collector.plans.model import Plan, Step
from collector.store.copying import copy
from collector.store.database import open_database, reading
from collector.store.postgres import Postgres
from collector.store.runs import RunStore
from collector.store.schema import runs
from collector.store.sqlite import Sqlite
from rackproof.state import StateError


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://u:hunter2@db/x", "give a URL such as"),
        ("postgresql://u:a@hunter2@db/x", "more than one @"),
        ("postgresql://u:hunter2/b@db/x", "Write a / in a password as %2F"),
        ("postgresql://u:hunter2%zz@db/x", "Percent-encode the password"),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url, message):
    with pytest.raises(ValueError, match=message) as refusal:
        Postgres(url)

    assert "hunter2" not in str(refusal.value)


def test_commits_are_durable_whatever_the_servers_default(postgres):
    def setting(default):
        with reading(Postgres(f"{postgres.url()}&options=-csynchronous_commit%3D{default}")) as connection:
            return connection.exec_driver_sql("SHOW synchronous_commit").scalar()

    assert (setting("off"), setting("remote_apply")) == ("on", "remote_apply")


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")

    with pytest.raises(StateError, match="has the encoding LATIN1"):
        open_database(Postgres(postgres.url("latin")))


def test_a_copy_there_and_back_keeps_odd_text_and_nulls_and_reuses_no_runs_number(postgres, tmp_path):
    places = [Sqlite(tmp_path / "first"), Postgres(postgres.url_for(tmp_path)), Sqlite(tmp_path / "last")]
    engines = [open_database(place) for place in places]
    plan = Plan("p", ("a",), (Step("w", {}),))
    with engines[0].connect() as first, engines[1].connect() as middle, engines[2].connect() as last:
        for _ in range(3):
            RunStore(first).create(plan, "a\0b \\0", 1 / 3)
        first.execute(delete(runs).where(runs.c.id > 1))

        copy(first, middle)
        copy(middle, last)

        assert (
            last.execute(select(runs).where(runs.c.outcome.is_(None))).all()
            == first.execute(select(runs)).all()
        )
        assert [RunStore(each).create(plan, "me", 0).id for each in (middle, last)] == [4, 4]
    for engine in engines:
        engine.dispose()
