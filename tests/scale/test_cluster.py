"""Small runs of the trials in tests/benchmarks/cluster.py."""

from tests.support.cluster import Chaos, crowd, open_cluster


async def test_no_turn_overlaps_and_nothing_is_lost_while_workers_and_servers_fail(tmp_path, postgres, nats):
    settings = "[plugins.postgres]\nlease_s = 1.5"
    async with open_cluster(tmp_path, postgres, nats, workers=3, settings=settings) as cluster:
        chaos = Chaos(cluster, messages=70, sessions=12, senders=3, seed=7)
        events = await chaos.run()
    ends = [event["status"] for event in events if event["type"] == "turn_end"]
    assert ends.count("completed") == 71
    assert ends.count("failed") >= 2, "the killed worker's turn and the frozen one's"


async def test_sessions_that_wait_on_the_model_hold_no_connection(tmp_path, postgres, nats):
    async with open_cluster(tmp_path, postgres, nats, workers=1) as cluster:
        assert 2 <= await crowd(cluster, 40) <= 10
