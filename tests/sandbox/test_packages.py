"""`[scripts] packages`, with wheels that the tests make and no index."""

import importlib.util
import json
import os
import subprocess
import tempfile
import tomllib
import uuid
import zipfile

import pytest

from ethos_runtime.config.sandbox import DEFAULT_IMAGE
from ethos_runtime.errors import ConfigError
from ethos_runtime.sandbox.docker.image import image_name
from ethos_runtime.sandbox.packages import Python, install_packages
from ethos_runtime.sandbox.requirements import check_requirements
from tests.support.analysis import analysis_config
from tests.support.wheels import make_wheel, serve_wheels


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    folder = serve_wheels(tmp_path, monkeypatch, cache=tmp_path / "cache")
    make_wheel(folder, "tiny", {"tiny/__init__.py": "from .test import ANSWER", "tiny/test.py": "ANSWER = 42"})
    return folder


def config_with(folder, packages, rest=""):
    path = folder / "packages.toml"
    path.write_text(f"[scripts]\npackages = {json.dumps(packages)}\n{rest}")
    return path


@pytest.mark.parametrize("entry", ["", "--pre", "-e .", "./local", "a\n--pre", "a --pre", "a @ file:///a.tar.gz"])
def test_only_requirements_are_accepted(entry):
    with pytest.raises(ConfigError, match=r"under \[scripts\]"):
        check_requirements([entry])


async def test_packages_are_compiled_and_installed_once(wheels):
    folder = await install_packages(["tiny"], print)
    assert list(folder.glob("tiny/__pycache__/test.*.pyc"))
    next(wheels.iterdir()).unlink()
    assert await install_packages(["Tiny", "tiny"], print) == folder


async def test_a_source_package_is_refused_and_leaves_no_folder(wheels, tmp_path):
    with zipfile.ZipFile(wheels / "source-1.0.zip", "w") as source:
        source.writestr("source-1.0/setup.py", "")
    said = []
    with pytest.raises(ConfigError, match="Only wheels are installed"):
        await install_packages(["source"], said.append)
    assert not [line for line in said if "source-1.0.zip" in line]
    assert not list(tmp_path.glob("cache/*/packages/*"))


async def test_a_source_package_that_a_wheel_names_by_address_is_not_built(wheels, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text('[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]')
    (project / "b.py").write_text(f"open({str(tmp_path / 'built')!r}, 'w').close()")
    make_wheel(wheels, "outer", {"outer.py": ""}, requires=[f"inner @ {project.as_uri()}"])
    with pytest.raises(ConfigError, match="not a wheel would have to be built"):
        await install_packages(["outer"], print)
    assert not (tmp_path / "built").exists()


async def test_wheels_and_their_dependencies_are_chosen_for_the_sandbox_and_not_the_host(wheels):
    needs = ['tiny; platform_machine == "riscv64" and python_version == "3.9"', 'absent; python_version > "3.9"']
    for tag in ("py3-none-any", "cp39-cp39-manylinux_2_31_riscv64", "cp39-cp39-manylinux_2_39_riscv64"):
        make_wheel(wheels, "native", {"native.py": f"# {tag}"}, tag=tag, requires=needs)
    python = Python(abi="cpython-39-riscv64-linux-gnu", machine="riscv64", libc="2.36")
    folder = await install_packages(["native"], print, python)
    assert (folder / "native.py").read_text() == "# cp39-cp39-manylinux_2_31_riscv64"
    assert (folder / "tiny").is_dir()


async def test_without_an_index_installed_packages_are_copied_with_what_they_need():
    folder = await install_packages(["markdown-it-py"], print)
    assert (folder / "markdown_it/__init__.py").is_file()
    assert (folder / "mdurl/__init__.py").is_file()


async def test_without_an_installer_the_error_says_so(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="no pip, and uv is not"):
        await install_packages(["tiny"], print)


@pytest.mark.docker
def test_doctor_asks_for_a_build_and_then_scripts_have_the_packages(ethos, tmp_path):
    config = config_with(tmp_path, [f"tiny>=1,!=2.{uuid.uuid4().int}"])  # an image that no other run shares
    assert "ethos sandbox build" in ethos("doctor", "--config", config).stdout
    built = ethos("sandbox", "build", "--offline", "--config", config)
    assert built.returncode == 0, built.stderr
    image = built.stdout.strip()
    assert image.startswith("ethos-sandbox:1-")
    try:
        code = "import lzma, sqlite3, ssl, tiny, zoneinfo\nprint(tiny.ANSWER, zoneinfo.ZoneInfo('Europe/Oslo'))"
        assert ethos("script", "--config", config, "-", input=code).stdout.strip() == "42 Europe/Oslo"
        assert json.loads(ethos("sandbox", "status", "--json", "--config", config).stdout)["image"] == image
    finally:
        subprocess.run(["docker", "rmi", "--force", image], capture_output=True)


@pytest.mark.bubblewrap
def test_with_no_engine_the_build_serves_bubblewrap(ethos, tmp_path):
    config = config_with(tmp_path, ["tiny"])
    with tempfile.TemporaryDirectory() as cache:  # root's sandboxes cannot enter pytest's folders
        os.chmod(cache, 0o755)
        env = {"DOCKER_HOST": f"unix://{tmp_path}/absent", "XDG_CACHE_HOME": cache}
        code = "import os, tiny; print(tiny.ANSWER); os.system('python3 -c \"import tiny; print(tiny.ANSWER)\"')"
        assert "yet. Run `ethos sandbox build" in ethos("script", "--config", config, "-", input=code, env=env).stderr
        assert ethos("sandbox", "build", "--config", config, env=env).stdout.startswith(cache)
        assert ethos("script", "--config", config, "-", input=code, env=env).stdout == "42\n42\n"


@pytest.mark.docker
async def test_an_image_that_lacks_a_package_is_refused(open_runtime):
    image = image_name(DEFAULT_IMAGE, tomllib.loads(analysis_config().read_text())["scripts"]["packages"])
    config = {"scripts": {"packages": ["pandas", "tiny"]}, "docker": {"image": image}}
    with pytest.raises(ConfigError, match="was not built with tiny, which"):
        await (await open_runtime(sandbox="docker", config=config)).policy()


def test_the_embedded_sandbox_says_that_it_has_no_packages(ethos, tmp_path):
    done = ethos("doctor", "--sandbox", "embedded", "--config", config_with(tmp_path, ["tiny"]))
    assert "has no effect in this sandbox" in done.stdout


@pytest.mark.docker
def test_the_analysis_image_reads_a_workbook_and_draws_it(ethos):
    code = """
import pandas as pd
pd.DataFrame({"n": [1, 2]}).to_excel("/tmp/n.xlsx")
pd.read_excel("/tmp/n.xlsx").plot(title="n").figure.savefig("/tmp/n.png")
print(open("/tmp/n.png", "rb").read(4)[1:].decode())
"""
    done = ethos("script", "--config", analysis_config(), "-", input=code)
    assert done.stdout.strip() == "PNG", done.stderr
