import pytest

from tests.support.servers import Nats, Postgres


@pytest.fixture(scope="session")
def postgres():
    """One server for each pytest process. A test that stops it starts it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
async def database(postgres):
    return await postgres.empty_database()


@pytest.fixture
def nats():
    with Nats() as server:
        yield server
