"""Making, listing and cancelling jobs, in code and on the command line."""

import asyncio
import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from ethos_runtime import ConfigError, Runtime
from ethos_runtime.store import StoreError

LATER = datetime(2099, 1, 1, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": LATER}, "either `text`"),
        ({"text": "a", "script": "b", "at": LATER}, "either `text`"),
        ({"text": "a"}, "either `at`"),
        ({"text": "a", "at": LATER, "cron": "0 9 * * *"}, "either `at`"),
        ({"text": " ", "at": LATER}, "empty"),
        ({"text": "a" * 500_001, "at": LATER}, "500,001 characters"),
        ({"text": "a", "at": LATER, "wake": True}, "`wake` is for a script"),
        ({"text": "a", "at": datetime(2099, 1, 1)}, "no time zone"),
        ({"text": "a", "at": datetime(2020, 1, 1, tzinfo=UTC)}, "has passed: it is now"),
        ({"text": "a", "at": datetime.max, "timezone": "America/Denver"}, "out of range"),
        ({"text": "a", "at": LATER, "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"text": "a", "at": LATER, "timezone": "../../etc/passwd"}, "no time zone"),
        ({"text": "a", "at": LATER, "timezone": "Europe"}, "no time zone"),
        ({"text": "a", "at": LATER, "timezone": ""}, "no time zone"),
        ({"text": "a", "cron": ""}, "five short fields"),
        ({"text": "a", "cron": "* * * * * *"}, "five short fields"),
        ({"text": "a", "cron": "*/90 * * * *"}, "would not fire every 90 minutes"),
        ({"text": "a", "cron": "0 1,2-20/36 * * *"}, "would not fire every 36 hours"),
        ({"text": "a", "cron": "0 0 */45 * *"}, "would not fire every 45 days"),
        ({"text": "a", "cron": "0 0 1 */18 *"}, "would not fire every 18 months"),
        ({"text": "a", "cron": "0 0 * * FRI-MON/14"}, "would not fire every 14 days"),
        ({"text": "a", "cron": "0 0 * * SAT-SUN/0"}, "Bad day-of-week"),
        ({"text": "a", "cron": "0 25 * * *"}, "Bad hour"),
        ({"text": "a", "cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"text": "a", "cron": "0 0 */20 2 1#2"}, "never comes due"),
        ({"script": "print(1)", "at": LATER}, "needs run_code"),
    ],
)
async def test_a_faulty_job_is_refused_with_its_cause(open_runtime, arguments, message):
    runtime = await open_runtime(toolset=[], store="memory")
    with pytest.raises(ConfigError, match=message):
        await runtime.session("s").schedule(**arguments)
    assert await runtime.schedules() == []


async def test_a_time_given_as_text_is_a_type_error(open_runtime):
    runtime = await open_runtime(toolset=[], store="memory")
    with pytest.raises(TypeError, match="`at` must be a datetime"):
        await runtime.session("s").schedule("a", at="tomorrow")


async def test_a_zone_comes_from_the_job_or_else_the_settings(open_runtime, clock):
    clock.set("2027-01-10T12:00Z")
    runtime = await open_runtime(toolset=[], config={"schedules": {"timezone": "Asia/Tokyo"}})
    session = runtime.session("s")
    in_berlin = await session.schedule("a", at=datetime(2027, 7, 1, 9), timezone="Europe/Berlin")
    in_tokyo = await session.schedule("b", cron="@daily")
    assert in_berlin.due == datetime(2027, 7, 1, 7, tzinfo=UTC)
    assert in_tokyo.due == datetime(2027, 1, 10, 15, tzinfo=UTC)
    assert await runtime.schedules() == [in_tokyo, in_berlin]


@pytest.mark.parametrize(
    ("cron", "same"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 0,6"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * WED,5-1", "0 9 * * 0,1,3,5,6"),
        ("0 9 * * 5-7", "0 9 * * 0,5,6"),
        ("0 22-5/3 * * *", "0 1,4,22 * * *"),
        ("0 0 1 NOV-FEB *", "0 0 1 1,2,11,12 *"),
        ("*/60 */24 * * *", "0 0 * * *"),
        ("@Midnight", "0 0 * * *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
async def test_ways_to_write_the_same_times(open_runtime, clock, cron, same):
    session = (await open_runtime(toolset=[], store="memory")).session("s")
    one, other = [(await session.schedule("a", cron=text, timezone="UTC")).upcoming(12) for text in (cron, same)]
    assert len(one) == 12
    assert one == other


@pytest.mark.parametrize(
    ("zone", "hint"),
    [
        *((zone, None) for zone in ("IST", "PST", "CEST", "UTC+5", "GMT+2", "Asia/Mumbai", "Asia/Beijing", "Portland")),
        ("new york", "America/New_York"),
        ("America/Kolkata", "Asia/Kolkata"),
    ],
)
def test_a_zone_is_suggested_only_for_the_same_city(zone, hint):
    with pytest.raises(ConfigError, match="Give the IANA name") as refusal:
        Runtime(config={"schedules": {"timezone": zone}})
    assert re.findall("Did you mean '(.*?)'", str(refusal.value)) == ([hint] if hint else [])


def test_a_bad_zone_in_the_settings_is_refused_at_once():
    with pytest.raises(ConfigError, match="no time zone 'Mars'"):
        Runtime(config={"schedules": {"timezone": "Mars"}})


async def test_the_rate_limit_looks_at_the_closest_times(open_runtime):
    runtime = await open_runtime(toolset=[], config={"schedules": {"min_interval_s": 3600}})
    with pytest.raises(ConfigError, match="600 s apart, and the least is 3600 s"):
        await runtime.session("s").schedule("a", cron="0,50 8,9 * * MON")
    assert (await runtime.session("s").schedule("a", cron="0 * * * *")).state == "waiting"


async def test_two_runtimes_that_add_at_once_cannot_pass_the_sessions_limit(open_runtime):
    runtimes = [await open_runtime(toolset=[]) for _ in range(2)]
    adding = [runtime.session("s").schedule("a", at=LATER) for runtime in runtimes for _ in range(30)]
    refusals = [one for one in await asyncio.gather(*adding, return_exceptions=True) if isinstance(one, Exception)]
    assert len(await runtimes[0].schedules()) == 50
    assert ["max_per_session" in str(one) for one in refusals] == [True] * 10
    assert await runtimes[0].session("other").schedule("a", at=LATER)


async def test_listing_and_cancelling_keep_to_a_tenant(open_runtime):
    runtime = await open_runtime(toolset=[])
    ours = await runtime.session("a", tenant="ours").schedule("a", at=LATER)
    theirs = await runtime.session("b", tenant="theirs").schedule("b", at=LATER)
    with pytest.raises(StoreError, match="tenant"):
        await runtime.session("b", tenant="ours").schedule("c", at=LATER)
    assert await runtime.schedules(tenant="ours") == [ours]
    assert not await runtime.cancel_schedule(theirs.id, tenant="ours")
    assert await runtime.cancel_schedule(ours.id, tenant="ours")
    assert await runtime.schedules() == [theirs]


async def test_erasure_removes_jobs(open_runtime):
    runtime = await open_runtime(toolset=[])
    await runtime.session("group").schedule("a", at=LATER, sender="ada")
    kept = await runtime.session("group").schedule("b", at=LATER, sender="bob")
    await runtime.session("other").schedule("c", at=LATER, sender="bob")
    await runtime.forget_sender("ada")
    await runtime.delete_session("other")
    assert await runtime.schedules() == [kept]


async def test_no_secret_is_stored_in_a_job(open_quick, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdefghijklmn")
    session = (await open_quick(toolset=["run_code"])).session("s")
    assert key not in (await session.schedule(f"Use {key}", at=LATER)).text
    with pytest.raises(ConfigError, match="holds a secret"):
        await session.schedule(script=f"print({key!r})", at=LATER)


async def test_the_command_lists_and_cancels(open_runtime, ethos, quick_ethos):
    runtime = await open_runtime(toolset=[])
    job = await runtime.session("s").schedule("Water\nthe plants", at=LATER, timezone="Asia/Tokyo", sender="ada")
    other = await runtime.session("t").schedule("b", at=LATER + timedelta(days=1))
    assert quick_ethos("schedules").stdout.splitlines()[:2] == [
        f"{job.id}  waiting  due 2099-01-01 18:00 Asia/Tokyo  session s  sender ada",
        "    text: Water the plants",
    ]
    cancelled = ethos("schedules", "cancel", job.id, "nope")
    assert cancelled.returncode == 1
    assert "There is no job 'nope'" in cancelled.stderr
    assert json.loads(quick_ethos("schedules", "--json").stdout) == [other.to_json()]


def test_starting_up_imports_no_cron_library():
    program = (
        "import asyncio, sys, ethos_runtime\n"
        "async def main():\n"
        "    async with ethos_runtime.Runtime() as runtime, runtime.scheduler():\n"
        "        await asyncio.sleep(0.05)\n"
        "asyncio.run(main())\n"
        "print(sorted({'cronsim', 'tzlocal'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
