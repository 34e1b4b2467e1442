import pytest

from collector.store.database import open_database, reading
from collector.store.postgres import Postgres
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
