"""Runs the `ethos` command in this process, which spares a test most of a second of imports."""

import gc
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from subprocess import CompletedProcess
from unittest.mock import patch

import click
from click.testing import CliRunner

from ethos_runtime.cli import main


def run_ethos(arguments, *, cwd, input, env):
    log = logging.getLogger("ethos_runtime")
    level = log.level
    with (
        chdir(cwd),
        patch.object(sys, "argv", ["ethos", *map(str, arguments)]),
        patch.object(log, "handlers", []),
        patch.object(gc, "disable"),  # or the command would go on to freeze this process's objects
        ThreadPoolExecutor(1) as thread,  # an async test's own thread runs a loop already
    ):
        try:
            command = click.Command("main", callback=main)
            done = thread.submit(CliRunner().invoke, command, input=input, env=env, catch_exceptions=False).result()
        finally:
            log.setLevel(level)
    assert "Traceback" not in done.stderr or 'File "script.py"' in done.stderr, done.stderr
    return CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)
