"""The PostgreSQL store connects as hosted services and poolers ask it to."""

import asyncio
import shutil
import socket
import struct
import subprocess

import pytest
from ethos_plugins.postgres import listener

from ethos_runtime import ConfigError, EthosError, Runtime, Secret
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


@pytest.mark.parametrize("query", ["channel_binding=require", "channel_binding=require&sslmode=prefer", ""])
async def test_channel_binding_refuses_a_server_without_tls(database, open_runtime, monkeypatch, query):
    if not query:
        monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(StoreError, match="rejected SSL"):
        await open_runtime(tools=[], store=f"{database}?{query}")


@pytest.mark.parametrize("place", ["127.0.0.1/a?sslmode=disable&", "/a?host=/nowhere&", "%2Fnowhere/a?", "/a?"])
def test_channel_binding_is_refused_where_there_can_be_no_tls(place):
    with pytest.raises(ConfigError, match="channel_binding=require needs TLS"):
        Runtime(tools=[], store=f"postgresql://ethos@{place}channel_binding=require")


async def test_a_password_from_a_command_is_fetched_anew_for_a_new_connection(open_runtime, tmp_path):
    async def ask_for_password(reader, writer):
        await reader.read(4096)
        writer.write(b"R" + struct.pack("!II", 8, 3))
        heard.append((await reader.read(4096))[5:-1])
        writer.close()

    heard, file = [], tmp_path / "password"
    config = {"plugins": {"postgres": {"password": Secret(command=["cat", str(file)], refresh_s=1e-6)}}}
    async with await asyncio.start_server(ask_for_password, "127.0.0.1", 0) as server:
        url = f"postgresql://a@127.0.0.1:{server.sockets[0].getsockname()[1]}/a?sslmode=disable"
        for password in ("first", "second"):
            file.write_text(password)
            with pytest.raises(StoreError):
                await open_runtime(tools=[], store=url, config=config)
    assert list(dict.fromkeys(heard)) == [b"first", b"second"]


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


async def test_the_certificate_is_checked_in_place_of_channel_binding(database, certificate, open_runtime):
    url = f"{database}?sslmode=require&channel_binding=require"
    with pytest.raises(StoreError, match="is not trusted"):
        await open_runtime(tools=[], store=url)
    with pytest.raises(StoreError, match="Hostname mismatch"):
        await open_runtime(tools=[], store=f"{url}&sslrootcert={certificate}".replace("127.0.0.1", "localhost"))
    runtime = await open_runtime(model=ScriptedModel("ok"), tools=[], store=f"{url}&sslrootcert={certificate}")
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
