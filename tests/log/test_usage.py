import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ethos_runtime import Personality, Usage, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.support.traffic import fill


async def test_each_grouping_adds_up_to_the_logs_own_events(open_runtime, quick_ethos, store, tmp_path):
    runtime = await open_runtime(store=store)
    await fill(runtime.store, 60, days=5)
    await runtime.delete_session("globex:chat:1")
    (config := tmp_path / "ethos.toml").write_text(f"store = {json.dumps(store)}")
    turns = {turn.id: turn async for turn in runtime.turns()}
    requests = [event async for event in runtime.events(types=["usage"])]
    keys = {
        "tenant": lambda event: event.tenant,
        "model": lambda event: event.model,
        "day": lambda event: str(event.time.astimezone().date()),
        "personality": lambda event: turns[event.turn].personality,
    }
    for by, key in keys.items():
        rows = json.loads(quick_ethos("usage", "--by", by, "--json", "--config", config).stdout)
        costs = Counter()
        for event in requests:
            costs[key(event)] += event.cost_usd
        assert {row[by]: row["cost_usd"] for row in rows} == pytest.approx(costs)
        assert [row[by] for row in rows] == (
            sorted(costs) if by == "day" else [name for name, _ in costs.most_common()]
        )

    since = datetime.now(UTC) - timedelta(days=2)
    for flags, filters in [
        (["--since", since.isoformat(), "--tenant", "acme"], {"since": since, "tenant": "acme"}),
        (["-p", "triage", "--metadata", "prompt=v7"], {"personality": "triage", "metadata": {"prompt": "v7"}}),
        (["--cause", "provider"], {"cause": "provider"}),
    ]:
        total = json.loads(quick_ethos("usage", "--json", "--config", config, *flags).stdout)
        assert total["input_tokens"] == (await runtime.usage(**filters)).input_tokens > 0


async def test_days_are_those_of_the_readers_zone(open_runtime, ethos):
    runtime = await open_runtime()
    await fill(runtime.store, 40, days=3)
    zone = ZoneInfo("Pacific/Kiritimati")
    days = Counter([str(event.time.astimezone(zone).date()) async for event in runtime.events(types=["usage"])])
    rows = json.loads(ethos("usage", "--by", "day", "--json", env={"TZ": zone.key}).stdout)
    assert {row["day"]: row["requests"] for row in rows} == days


async def test_the_table_names_what_has_no_price_and_a_name_cannot_forge_a_row(open_runtime, quick_ethos):
    priced = Usage(input_tokens=1200, output_tokens=30, cache_read_tokens=1000, cost_usd=1.5)
    runtime = await open_runtime(model=ScriptedModel(["Hi", priced], ["Hi", Usage(input_tokens=5)]), tools=[])
    await runtime.session().ask("Go")
    await runtime.session(tenant="a\ntotal\x1b").ask("Go")
    done = quick_ethos("usage", "--by", "tenant", "--by", "personality")
    assert done.stdout.splitlines() == [
        "tenant       personality  requests  tokens in  cached  tokens out      cost",
        "(none)       default             1      1,200   1,000          30   $1.5000",
        "a total\\x1b  default             1          5       0           0   unknown",
        "total                            2      1,205   1,000          30  $1.5000+",
    ]
    assert "leaves out 1 request with no price" in done.stderr
    total = json.loads(quick_ethos("usage", "--json").stdout)
    assert (total["cost_usd"], total["priced_cost_usd"], total["unpriced_requests"]) == (None, 1.5, 1)


async def test_a_turn_that_began_before_the_period_keeps_its_personality(open_runtime, quick_ethos):
    times = []

    @tool
    def mark() -> str:
        """Note the time."""
        times.append(datetime.now(UTC))
        return "Noted."

    personality = Personality(id="billing", toolset=["mark"])
    runtime = await open_runtime(model=ScriptedModel(call("mark"), "Done"), tools=[mark], personality=personality)
    await runtime.session().ask("Go")
    (row,) = json.loads(quick_ethos("usage", "--by", "personality", "--since", times[0].isoformat(), "--json").stdout)
    assert (row["personality"], row["requests"]) == ("billing", 1)


def test_an_empty_store_and_a_wrong_grouping_are_explained(quick_ethos):
    assert "No model request is stored" in quick_ethos("usage").stderr
    wrong = quick_ethos("usage", "--by", "tenants")
    assert (wrong.returncode, "Did you mean 'tenant'?" in wrong.stderr) == (2, True)
