import pytest
from ethos_plugins.jsonl.sink import JsonLinesSink

from ethos_runtime.events import Notice, read_jsonl

NOTICES = [Notice(session="s", turn="t", seq=seq, kind="test", message="x" * 100) for seq in range(1, 21)]


def oldest_first(folder):
    files = sorted(folder.glob("events.jsonl*"), key=lambda path: -int(path.suffix[1:].replace("jsonl", "0")))
    return [event for path in files for event in read_jsonl(path)]


async def test_nothing_is_written_until_the_table_is_there(record, home):
    await record()
    assert not (home / "logs").exists()


async def test_every_event_is_written_once_across_rotations_and_restarts(record, open_runtime, home):
    config = {"plugins": {"jsonl": {"max_bytes": 8000, "backups": 50}}}
    await record(config=config)
    await record(config=config)
    stored = [event async for event in (await open_runtime()).events()]
    assert oldest_first(home / "logs") == stored
    files = list((home / "logs").glob("events*"))
    assert len(files) > 3
    assert all(path.stat().st_size <= 8000 and path.stat().st_mode & 0o077 == 0 for path in files)
    assert sum(len(path.read_text().splitlines()) for path in files) == len(stored)


async def test_an_audience_narrows_the_file(record, home):
    await record(config={"plugins": {"jsonl": {"audience": "user", "path": "events.jsonl"}}})
    assert {event.audience for event in oldest_first(home)} == {"user"}


async def test_only_the_latest_files_are_kept(tmp_path):
    await JsonLinesSink(tmp_path / "events.jsonl", "internal", 1000, 2).write(NOTICES)
    kept = oldest_first(tmp_path)
    assert len(list(tmp_path.glob("events*"))) == 3
    assert kept == NOTICES[-len(kept) :]


@pytest.mark.parametrize("written", range(1, 11))
async def test_a_batch_that_a_crash_cut_short_is_finished_with_no_line_twice(tmp_path, written):
    sink = JsonLinesSink(path := tmp_path / "events.jsonl", "internal", 1000, 9)
    await sink.write(NOTICES[:written])
    path.write_bytes(path.read_bytes()[:-50])
    await sink.write(NOTICES)
    assert oldest_first(tmp_path) == NOTICES


async def test_a_file_of_something_else_is_left_alone(tmp_path):
    (path := tmp_path / "notes").write_text("Dear diary")
    with pytest.raises(ValueError, match="something other than events"):
        await JsonLinesSink(path, "internal", 1000, 1).write(NOTICES)
    assert path.read_text() == "Dear diary"
