"""Engines that refuse part of a container's specification, played by a stand-in before the real one."""

import pytest
from aiodocker import DockerError
from aiodocker.containers import DockerContainers

pytestmark = pytest.mark.docker


@pytest.fixture
def refuse(monkeypatch):
    """`refuse(rule)` makes a create fail with the message that the rule gives for its host config, if any."""
    create = DockerContainers.create

    def refuse(rule):
        async def checked_create(self, config):
            if message := rule(config["HostConfig"]):
                raise DockerError(400, message)
            return await create(self, config)

        monkeypatch.setattr(DockerContainers, "create", checked_create)

    return refuse


async def test_an_engine_that_refuses_an_owner_for_a_tmpfs_is_given_podmans_option(open_runtime, refuse):
    def as_podman(host):
        if "id=" in str(host["Tmpfs"]):
            return 'unknown mount option "uid=65534": invalid mount option'
        host["Tmpfs"] = {path: given.replace(",U,", ",uid=65534,gid=65534,") for path, given in host["Tmpfs"].items()}
        return None

    refuse(as_podman)
    runtime = await open_runtime(sandbox="docker")
    assert (await runtime.run_script("echo 1 > /tmp/a; cp /tmp/a b; cat b", runtime="bash")).value == "1\n"


async def test_a_host_with_no_cpu_controller_runs_scripts_and_warns(open_runtime, refuse, caplog):
    refuse(lambda host: host["NanoCpus"] and "NanoCPUs can not be set, as your kernel does not support CPU CFS")
    runtime = await open_runtime(sandbox="docker")
    assert (await runtime.run_script("print(1)")).text == "1"
    assert caplog.text.count("`cpus` under [docker] has no effect") == 1


@pytest.mark.bubblewrap
async def test_auto_goes_on_to_bubblewrap_when_no_container_really_starts(open_runtime, refuse):
    refuse(lambda host: "the disk is full")
    runtime = await open_runtime()
    assert (await runtime.run_script("import ast; print(1)", session="s")).text == "1"
    notices = [event async for event in runtime.events(session="s") if event.type == "notice"]
    (notice,) = [event.message for event in notices if event.kind == "sandbox"]
    assert "under bubblewrap" in notice
    assert "the disk is full" in notice
