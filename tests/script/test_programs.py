"""bash, JavaScript and the programs that a script starts."""

from datetime import timedelta, timezone

import pytest

from ethos_runtime.script import run_code


@pytest.fixture
async def runtime(open_runtime, full_sandbox):
    return await open_runtime(sandbox=full_sandbox)


async def test_every_runtime_has_the_time_zone_of_the_settings(open_runtime, full_sandbox, monkeypatch):
    runtime = await open_runtime(sandbox=full_sandbox, config={"schedules": {"timezone": "Asia/Kathmandu"}})
    assert (await runtime.run_script("date +%z", runtime="bash")).text == "+0545"
    assert (await runtime.run_script("console.log(new Date().getTimezoneOffset())", runtime="js")).text == "-345"
    monkeypatch.setattr(run_code, "time_zone", lambda _: timezone(timedelta(hours=-3, minutes=-30)))
    assert (await runtime.run_script("import time; print(time.strftime('%z'))")).text == "-0330"
