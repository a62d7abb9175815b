"""Scripts run on an engine that is reached over TLS, with certificates on both sides."""

import asyncio
import hashlib
import json
import shlex
import shutil
import ssl
import subprocess
from contextlib import suppress

import pytest

from ethos_runtime import ConfigError
from ethos_runtime.sandbox.docker.address import find_engine
from ethos_runtime.sandbox.docker.engine import Engine
from tests.support.machine import containers_of, require

pytestmark = pytest.mark.docker


def issue_certificates(folder):
    """An authority, a client and a server, in files named as Docker names them."""

    def issue(certificate, key, *options):
        command = shlex.split("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1")
        command += ["-subj", f"/CN={certificate}", "-out", certificate, "-keyout", key, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca.pem", "ca-key.pem")
    signed = shlex.split("-CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:FALSE -addext")
    issue("cert.pem", "key.pem", *signed, "extendedKeyUsage=clientAuth")
    issue("server.pem", "server-key.pem", *signed, "subjectAltName=IP:127.0.0.1")
    return folder


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    require(not shutil.which("openssl") and "openssl is not installed")
    return [issue_certificates(tmp_path_factory.mktemp("tls")) for _ in ("trusted", "other")]


@pytest.fixture
def certificates(authorities, tmp_path):
    return shutil.copytree(authorities[0], tmp_path / "certificates")


@pytest.fixture
async def remote(authorities, certificates, monkeypatch):
    """Puts a TLS relay in front of the local engine and points the environment at it. Gives the relay's links."""
    engine, links, trusted = find_engine().url.removeprefix("unix://"), [], authorities[0]
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=trusted / "ca.pem")
    context.load_cert_chain(trusted / "server.pem", trusted / "server-key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as lenient as a real engine

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def connect(reader, writer):
        links.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_unix_connection(engine)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(connect, "127.0.0.1", ssl=context) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(certificates))
        yield links
        await asyncio.gather(*links)


async def test_a_script_on_a_remote_engine_calls_local_tools_and_leaves_nothing(remote, open_runtime, workspace):
    (workspace / "big.txt").write_text("é" * 100_000)
    runtime = await open_runtime(sandbox="docker")
    result = await runtime.run_script("print(len(ethos.call('read_file', {'path': 'big.txt'})['value']))")
    assert result.text == "100000"
    assert remote
    assert (await runtime.run_script("while True: pass", timeout_ms=100)).code == "timeout"
    await runtime.aclose()
    assert await containers_of() == set()


async def test_a_docker_context_brings_its_own_certificates(remote, certificates, ethos, tmp_path, monkeypatch):
    folder = hashlib.sha256(b"far").hexdigest()
    meta = tmp_path / "docker/contexts/meta" / folder
    meta.mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Endpoints": {"docker": {"Host": find_engine().url}}}))
    shutil.move(certificates, tmp_path / "docker/contexts/tls" / folder / "docker")
    env = {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path / "docker"), "DOCKER_CONTEXT": "far"}
    done = await asyncio.to_thread(ethos, "sandbox", "status", env=env)
    assert done.returncode == 0
    assert remote


@pytest.mark.parametrize(
    ("swapped", "advice"),
    [
        (["ca.pem"], "certificate verify failed.*ca.pem"),
        (["cert.pem", "key.pem"], "accepts cert.pem"),
        (["key.pem"], "Cannot load ca.pem, cert.pem and key.pem"),
    ],
)
async def test_a_wrong_certificate_reaches_nothing_and_is_named(
    remote, authorities, certificates, open_runtime, swapped, advice
):
    for name in swapped:
        shutil.copy(authorities[1] / name, certificates)
    with pytest.raises(ConfigError, match=advice):
        await (await open_runtime(sandbox="docker")).policy()
    assert not remote


async def test_plain_text_to_a_tls_port_suggests_tls(remote, open_runtime, monkeypatch):
    monkeypatch.delenv("DOCKER_TLS_VERIFY")
    with pytest.raises(ConfigError, match="DOCKER_TLS_VERIFY=1"):
        await (await open_runtime(sandbox="docker")).policy()


@pytest.mark.parametrize(
    ("host", "verify", "url"),
    [
        ("tcp://127.0.0.1", "1", "https://127.0.0.1:2376"),
        ("tcp://[::1]", "", "http://[::1]:2375"),
        ("127.0.0.1:7000", "1", "https://127.0.0.1:7000"),
    ],
)
async def test_a_short_address_means_what_it_does_to_the_docker_command(certificates, monkeypatch, host, verify, url):
    for name, value in {"HOST": host, "TLS_VERIFY": verify, "CERT_PATH": str(certificates)}.items():
        monkeypatch.setenv(f"DOCKER_{name}", value)
    async with Engine(find_engine()) as engine:  # nothing is contacted
        assert engine.docker.docker_host == url
