"""An image for the packages that a script asks for: the sandbox's own image, with one more layer of wheels."""

import asyncio
import hashlib
import io
import json
import re
import tarfile
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec

from ...threads import in_thread
from ..contract import InstallError, Sandbox, SandboxError, Script
from ..packages import (
    PACKAGES_PATH,
    Python,
    Report,
    cache_folder,
    compile_arguments,
    install_packages,
    make_cache_folder,
)
from .engine import Engine

REPOSITORY = "ethos-packages"

_ASK_SECONDS = 60
_BUILD_SECONDS = 900
_DESCRIBE_YOURSELF = """
import json, os, sysconfig
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
except (AttributeError, OSError, ValueError):
    libc = "musl"
print(json.dumps({"abi": sysconfig.get_config_var("SOABI"), "machine": os.uname().machine, "libc": libc}))
"""
# It never fails, as compileall itself would on a wheel's templates.
_COMPILE = f"import subprocess, sys; subprocess.run([sys.executable, *{compile_arguments(PACKAGES_PATH)}])"


async def image_with_packages(engine: Engine, base: str, sandbox: Sandbox, wanted: list[str], report: Report) -> str:
    """Build the image if it is new, and give its name. Raises InstallError, or SandboxError if `base` does not run."""
    if (details := await engine.image_details(base)) is None:
        raise SandboxError(f"Docker no longer has the image {base}. Run `ethos sandbox build`.")
    base_id = details["Id"].rpartition(":")[2]
    python = await _python_of(base_id, sandbox)
    folder = await install_packages(wanted, report, python, may_copy=False)
    image = f"{REPOSITORY}:{base_id[:12]}-{await in_thread(partial(_digest, folder))}"
    if await engine.has_image(image):
        return image
    report("Making an image with the packages")
    try:
        with tempfile.TemporaryFile() as context:
            await in_thread(partial(_write_context, context, base, folder, python))
            async with engine.attempt(f"build {image}", _BUILD_SECONDS):
                await engine.docker.images.build(fileobj=context, encoding="identity", tag=image, forcerm=True)
    except (OSError, SandboxError) as error:
        raise InstallError(f"Cannot make an image with {', '.join(wanted)}: {error}") from None
    return image


async def _python_of(image_id: str, sandbox: Sandbox) -> Python:
    """The wheels must suit the image, which may have another system and another Python than the host."""
    known = cache_folder() / f"image-{image_id[:32]}.json"
    with suppress(OSError, ValueError):
        return _python(known.read_bytes())
    answer = _Answer()
    try:
        async with asyncio.timeout(_ASK_SECONDS):
            await sandbox.run(Script(runtime="python", code=_DESCRIBE_YOURSELF, owner=("", "packages")), answer)
        python = _python(answer.printed)
    except (TimeoutError, ValueError):
        raise InstallError("The sandbox's image did not say which Python it has. See `ethos doctor`.") from None
    with suppress(OSError):  # the installation will meet the same fault, and report it
        make_cache_folder()
        known.write_bytes(answer.printed)
    return python


def _python(description: bytes) -> Python:
    fields = msgspec.json.decode(description, type=dict[str, str])
    if not all(re.fullmatch(r"\w[\w.-]*", fields.get(name, "")) for name in ("abi", "machine", "libc")):
        raise ValueError("these become part of a folder's name")
    return Python(abi=fields["abi"], machine=fields["machine"], libc=fields["libc"])


class _Answer:
    """A `ScriptHost` that only takes output."""

    printed = b""

    def started(self) -> None:
        pass

    def output(self, stream: str, data: bytes) -> None:
        if stream == "stdout":
            self.printed = (self.printed + data)[:1000]

    def request(self, message: object) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().create_future()


def _digest(folder: Path) -> str:
    """A digest of what is installed, since the same requirements may give newer versions once the folder has gone."""
    records = [record.read_bytes() for record in sorted(folder.glob("*.dist-info/RECORD"))]
    return hashlib.sha256(b"".join(records)).hexdigest()[:12]


def _write_context(context: IO[bytes], base: str, folder: Path, python: Python) -> None:
    lines = [f"FROM {base}", f"COPY packages {PACKAGES_PATH}"]
    if not python.compiler:
        lines += ["USER 0", f"RUN {json.dumps(['python3', '-I', '-S', '-c', _COMPILE])}", "USER 65534:65534"]
    steps = "\n".join(lines).encode()
    entry = tarfile.TarInfo("Dockerfile")
    entry.size = len(steps)
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(steps))
        archive.add(folder, "packages")
    context.seek(0)
