"""Builds the sandbox image, from the shipped Dockerfile or from this machine's own programs."""

import asyncio
import io
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ...config.sandbox import DEFAULT_IMAGE
from ..contract import SandboxError
from ..packages import Report, install_packages
from ..requirements import check_requirements, fingerprint
from .engine import Engine
from .offline import write_offline_context

_PACKAGES_LABEL = "ethos.packages"
_LABEL_SEPARATOR = " | "  # a requirement may hold commas and semicolons


def image_name(configured: str, packages: Sequence[str]) -> str:
    """Each list of packages has a default image of its own, so that one config's build never replaces another's."""
    if packages and configured == DEFAULT_IMAGE:
        return f"{DEFAULT_IMAGE}-{fingerprint(packages)}"
    return configured


async def packages_in_image(engine: Engine, image: str) -> list[str] | None:
    """The requirements that the image was built with, or None if there is no such image."""
    if (labels := await engine.image_labels(image)) is None:
        return None
    return [package for package in labels.get(_PACKAGES_LABEL, "").split(_LABEL_SEPARATOR) if package]


def describe_lack(image: str, built_with: Sequence[str], packages: Sequence[str]) -> str | None:
    """What to tell the user if the image was built without some of the packages."""
    if lacking := [package for package in check_requirements(packages) if package not in built_with]:
        return (
            f"The image {image} was not built with {', '.join(lacking)}, which `packages` under [scripts] asks for. "
            f"Run `ethos sandbox build --tag {image}` to replace it, or remove the setting if the image is your own."
        )
    return None


async def build_image(
    engine: Engine,
    tag: str,
    report: Report,
    *,
    offline: bool = False,
    base: str | None = None,
    packages: Sequence[str] = (),
) -> None:
    requirements = check_requirements(packages)
    arguments = {} if offline else {"BASE": base, "PACKAGES": "\n".join(requirements)}
    await engine.version()
    with tempfile.TemporaryFile() as context:
        if offline:
            folder = await install_packages(requirements, report) if requirements else None
            await asyncio.to_thread(write_offline_context, context, report, folder)
        else:
            _write_context(context, with_packages=bool(requirements))
        context.seek(0)
        try:
            async with engine.attempt(f"build {tag}", timeout=None):
                async for step in engine.docker.images.build(
                    fileobj=context,
                    encoding="identity",
                    tag=tag,
                    buildargs={name: value for name, value in arguments.items() if value},
                    labels={_PACKAGES_LABEL: _LABEL_SEPARATOR.join(requirements)} if requirements else None,
                    forcerm=True,
                    stream=True,
                ):
                    if not step.get("progress") and (line := (step.get("stream") or step.get("status") or "").strip()):
                        report(line)
        except SandboxError as error:
            if offline:
                raise
            raise SandboxError(
                f"{error}\nIf no registry can be reached, run `ethos sandbox build --offline`."
            ) from None


def _write_context(context: IO[bytes], *, with_packages: bool) -> None:
    steps = Path(__file__).with_name("Dockerfile").read_bytes()
    if with_packages:
        steps += Path(__file__).with_name("Dockerfile.packages").read_bytes()
    entry = tarfile.TarInfo("Dockerfile")
    entry.size = len(steps)
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(steps))
