from ethos_runtime.testing import ScriptedModel


async def test_a_session_reads_its_own_events_and_no_others(open_runtime):
    runtime = await open_runtime(toolset=["get_session_events", "glob", "run_code"], sandbox="embedded")
    await runtime.run_script("import ethos\nethos.call('glob', {'pattern': 'mine'})", session="mine")
    await runtime.call_tool("glob", {"pattern": "theirs"}, session="theirs")
    result = await runtime.call_tool("get_session_events", {"types": ["tool_start"]}, session="mine")
    assert [event["tool"] for event in result.data] == ["run_code", "glob", "get_session_events"]
    assert "theirs" not in result.text


async def test_the_latest_events_come_by_default_and_paging_misses_none(open_runtime):
    runtime = await open_runtime(toolset=["get_session_events"], model=ScriptedModel(*["x" * 5000] * 20))
    for _ in range(20):
        await runtime.session("s").ask("Hi")
    stored = [event.seq async for event in runtime.events(session="s", types=["message"])]

    def read(**args):
        return runtime.call_tool("get_session_events", {"types": ["message"], **args}, session="s")

    assert [event["seq"] for event in (await read(limit=2)).data] == stored[-2:]
    first = await read(after_seq=0)
    assert f"after_seq={first.data[-1]['seq']} continues" in first.text
    rest = await read(after_seq=first.data[-1]["seq"])
    assert [event["seq"] for event in first.data + rest.data] == stored
