import pytest

from tests.support.servers import Nats


@pytest.fixture
def nats():
    with Nats() as server:
        yield server
