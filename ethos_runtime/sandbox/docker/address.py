"""Finds the Docker engine in the order that the docker command does, without contacting anything."""

import hashlib
import json
import os
from pathlib import Path

from attrs import frozen

from ..contract import SandboxError


class NoEngine(SandboxError):
    """No Docker engine answers. `fault` leaves out the advice to use another sandbox, for when one is being used."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault} To run without it, use --sandbox bubblewrap or --sandbox embedded.")
        self.fault = fault


@frozen(kw_only=True)
class Address:
    url: str
    # The folder with ca.pem, cert.pem and key.pem, when the engine speaks TLS.
    certificates: Path | None = None


def find_engine() -> Address:
    config = Path(os.environ.get("DOCKER_CONFIG") or "~/.docker").expanduser()
    if url := os.environ.get("DOCKER_HOST"):
        verify = os.environ.get("DOCKER_TLS_VERIFY", "") != ""
        folder = Path(os.environ.get("DOCKER_CERT_PATH") or config).expanduser()
        address = Address(url=url if "://" in url else f"tcp://{url}", certificates=folder if verify else None)
    else:
        address = _from_context(config) or _from_sockets(config)
    if address.url.startswith("unix://") and not os.path.exists(address.url.removeprefix("unix://")):
        raise no_engine(address, "there is no such socket")
    return address


def no_engine(address: Address, cause: str) -> SandboxError:
    if address.url.startswith("unix://"):
        advice = "Start Docker or set DOCKER_HOST"
    elif address.certificates is None:
        advice = "Check DOCKER_HOST, and set DOCKER_TLS_VERIFY=1 if the engine speaks TLS"
    elif "CERTIFICATE_VERIFY_FAILED" in cause:
        advice = f"The engine's certificate must name this host and be signed by {address.certificates / 'ca.pem'}"
    else:
        # An engine that refuses a client's certificate may just hang up.
        advice = f"Check that it is running, and that it accepts cert.pem in {address.certificates}"
    return NoEngine(f"No Docker engine answers at {address.url} ({cause}). {advice}.")


def _from_context(config: Path) -> Address | None:
    try:
        name = os.environ.get("DOCKER_CONTEXT") or json.loads((config / "config.json").read_bytes())["currentContext"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if name in ("", "default"):
        return None
    folder = hashlib.sha256(name.encode()).hexdigest()
    try:
        url = json.loads((config / "contexts/meta" / folder / "meta.json").read_bytes())["Endpoints"]["docker"]["Host"]
    except (OSError, ValueError, LookupError, TypeError):
        raise SandboxError(f"The Docker context {name!r} cannot be read. See `docker context ls`.") from None
    certificates = config / "contexts/tls" / folder / "docker"
    return Address(url=url, certificates=certificates if certificates.is_dir() else None)


def _from_sockets(config: Path) -> Address:
    rootless = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    paths = [Path("/var/run/docker.sock"), rootless / "docker.sock", config / "run/docker.sock"]
    paths += [rootless / "podman/podman.sock", Path("/run/podman/podman.sock")]
    return Address(url=f"unix://{next(filter(os.path.exists, paths), paths[0])}")
