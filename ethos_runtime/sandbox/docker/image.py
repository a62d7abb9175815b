"""Builds the sandbox image, from the shipped Dockerfile or from this machine's own programs."""

import asyncio
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from ..contract import SandboxError
from .engine import Engine
from .offline import write_offline_context

Report = Callable[[str], None]


async def build_image(
    engine: Engine, tag: str, report: Report, *, offline: bool = False, base: str | None = None
) -> None:
    await engine.version()
    with tempfile.TemporaryFile() as context:
        if offline:
            await asyncio.to_thread(write_offline_context, context, report)
        else:
            _write_context(context)
        context.seek(0)
        try:
            async with engine.attempt(f"build {tag}", timeout=None):
                async for step in engine.docker.images.build(
                    fileobj=context,
                    encoding="identity",
                    tag=tag,
                    buildargs={"BASE": base} if base else None,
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


def _write_context(context: IO[bytes]) -> None:
    with tarfile.open(fileobj=context, mode="w", dereference=True) as archive:
        archive.add(Path(__file__).with_name("Dockerfile"), "Dockerfile")
