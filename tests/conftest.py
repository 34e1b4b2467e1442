import contextlib
import logging
import sys
from pathlib import Path

import pytest

from tests.lab.warm_cli import WarmCli

# They take minutes, and would otherwise be left running alone at the end.
_FIRST = ("test_ib.py", "test_deploy.py", "test_soak.py", "test_diagnosis.py", "test_install.py")
# These run on both databases. With --postgresql, every test runs on that one alone.
_ON_BOTH = (
    *(f"collector/test_{name}.py" for name in ("store", "scheduler", "retention", "recurring")),
    *(f"system/test_{name}.py" for name in ("backup", "faults", "import", "repair")),
)
_AS_IT_IS = contextlib.nullcontext()


def pytest_addoption(parser):
    parser.addoption(
        "--postgresql", action="store_true", help="give every collector a real PostgreSQL server"
    )


def pytest_generate_tests(metafunc):
    is_listed = str(metafunc.definition.path).endswith(_ON_BOTH) and "fleet" not in metafunc.fixturenames
    if is_listed and not metafunc.config.option.postgresql:
        is_sqlites = metafunc.definition.get_closest_marker("sqlite")
        metafunc.parametrize(
            "_database", ["sqlite"] if is_sqlites else ["sqlite", "postgresql"], indirect=True
        )


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (item.path.name not in _FIRST, item.path.parent.name != "system"))


@pytest.fixture(scope="session", autouse=True)
def _warm_cli():
    with WarmCli() as warm:
        if lab := sys.modules.get("tests.lab.cluster"):  # A GPU host need not have what that imports.
            lab.Cluster.warm_cli = warm
        yield


@pytest.fixture(autouse=True)
def _logging_stays_on():
    """A command that runs inside the test's own process may turn it off."""
    yield
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="session")
def postgres():
    from tests.lab.postgres import Server

    with Server() as server:
        yield server


@contextlib.contextmanager
def _using(server):
    from collector.store import database
    from tests.lab.cluster import Cluster

    def backend(place):
        return database.Postgres(server.url_for(place)) if isinstance(place, Path) else place

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "backend", backend)
        patch.setattr(Cluster, "postgres", server)
        yield


@pytest.fixture(scope="session", autouse=True)
def _database_of_all(request):
    with _using(request.getfixturevalue("postgres")) if request.config.option.postgresql else _AS_IT_IS:
        yield


@pytest.fixture(autouse=True)
def _database(request):
    if request.config.option.postgresql and request.node.get_closest_marker("sqlite"):
        pytest.skip("is about SQLite's own file")
    on_postgres = getattr(request, "param", "") == "postgresql"
    with _using(request.getfixturevalue("postgres")) if on_postgres else _AS_IT_IS:
        yield
