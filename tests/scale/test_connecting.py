"""The PostgreSQL store connects as hosted services and poolers ask it to."""

import asyncio
import shutil
import socket
import subprocess

import pytest
from ethos_plugins.postgres import listener

from ethos_runtime import ConfigError, EthosError, Runtime
from ethos_runtime.store import StoreError
from ethos_runtime.testing import ScriptedModel
from ethos_runtime.testing.store_contract import StoreContract
from tests.support.machine import eventually, require
from tests.support.servers import PgBouncer, sql


@pytest.fixture(scope="module")
def pooler(postgres):
    with PgBouncer(postgres, "session") as server:
        yield server


class TestThroughPgBouncer(StoreContract):
    @pytest.fixture
    async def store(self, database, pooler):
        await (store := Runtime(tools=[], store=pooler.url).store).open()
        yield store
        await store.aclose()


async def test_workers_behind_pgbouncer_take_turns_whatever_the_default_isolation(postgres, pooler, open_runtime):
    name = (await postgres.new_database()).rpartition("/")[2]
    await sql(postgres.url(), f"ALTER DATABASE {name} SET default_transaction_isolation = 'serializable'")
    url = f"{pooler.url.rpartition('/')[0]}/{name}"
    workers = await asyncio.gather(*(open_runtime(model=ScriptedModel(*"abc"), tools=[], store=url) for _ in range(2)))
    results = await asyncio.gather(*(worker.session("s").ask("hi") for worker in workers * 3))
    assert {result.status for result in results} == {"completed"}
    assert len(await workers[0].session("s").messages()) == 12
    (level,) = await workers[0].store._fetch("SHOW transaction_isolation")
    assert level == {"transaction_isolation": "read committed"}


async def test_transaction_mode_is_refused_with_the_remedy(postgres, database, open_runtime, monkeypatch):
    monkeypatch.setattr(listener, "_ECHO_SECONDS", 0.3)
    with PgBouncer(postgres, "transaction") as pooler:
        for _ in range(2):
            with pytest.raises(StoreError, match="pool_mode = session"):
                await open_runtime(tools=[], store=pooler.url)


@pytest.mark.parametrize(
    ("query", "warning"),
    [
        ("connect_timeout=5&sslmode=disable", ""),
        ("connect_timeout=0&channel_binding=prefer&gssencmode=disable", ""),
        ("channel_binding=require", "cannot enforce channel_binding"),
        ("keepalives=1&keepalives_idle=30", "does not use keepalives, keepalives_idle"),
    ],
)
async def test_libpqs_own_parameters_are_taken(database, open_runtime, caplog, query, warning):
    runtime = await open_runtime(
        model=ScriptedModel("ok"), tools=[], store=f"{database}?{query}&application_name=a%26b"
    )
    assert (await runtime.session().ask("hi")).text == "ok"
    assert await sql(database, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'a&b'")
    assert warning in caplog.text if warning else not caplog.text


def test_channel_binding_that_the_environment_demands_is_reported_too(monkeypatch, caplog):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    Runtime(tools=[], store="postgresql://ethos@127.0.0.1/ethos?sslmode=verify-full")
    assert "cannot enforce channel_binding" in caplog.text


@pytest.fixture
async def certificate(postgres):
    """Turns the server's TLS on, with a self-signed certificate for 127.0.0.1, and gives that file."""

    async def switch(setting):
        async def applied():
            return await sql(postgres.url(), "SHOW ssl") == setting

        await sql(postgres.url(), f"ALTER SYSTEM SET ssl = {setting}")
        await sql(postgres.url(), "SELECT pg_reload_conf()")
        await eventually(applied)

    require(None if shutil.which("openssl") else "openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
    )
    data = postgres.folder / "data"
    subprocess.run(command.split(), cwd=data, check=True, capture_output=True, **postgres.run_as)
    await switch("on")
    yield data / "server.crt"
    await switch("off")


async def test_the_systems_authorities_decide_which_server_is_trusted(database, certificate, open_runtime, monkeypatch):
    url = f"{database}?sslrootcert=system"
    with pytest.raises(StoreError, match="is not trusted"):
        await open_runtime(tools=[], store=url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with pytest.raises(StoreError, match="is not trusted: Hostname mismatch"):
        await open_runtime(tools=[], store=url.replace("127.0.0.1", "localhost"))
    runtime = await open_runtime(model=ScriptedModel("ok"), tools=[], store=url)
    assert (await runtime.session().ask("hi")).text == "ok"


@pytest.mark.parametrize(
    "parameter",
    ["connect_timeout=soon", "channel_binding=yes", "gssencmode=require", "sslrootcert=system&sslmode=require"],
)
def test_a_parameter_that_cannot_be_honoured_is_named(parameter):
    with pytest.raises(ConfigError, match=parameter.partition("=")[0]):
        Runtime(tools=[], store=f"postgresql://ethos@127.0.0.1/ethos?{parameter}")


async def test_connect_timeout_ends_the_wait_for_a_silent_server(open_runtime):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StoreError, match="cannot be reached"):
        async with asyncio.timeout(8):  # the default is longer
            await open_runtime(
                tools=[], store=f"postgresql://a@127.0.0.1:{silent.getsockname()[1]}/a?connect_timeout=1"
            )


async def test_the_store_itself_refuses_a_second_event_loop(open_runtime, database):
    for url in ("sqlite", database):
        store = (await open_runtime(tools=[], store=url)).store
        with pytest.raises(EthosError, match="event loop that opened them"):
            await asyncio.to_thread(asyncio.run, store.head())
