"""The standard turn, many sessions at once, and start-up, beside other agent frameworks."""

import statistics
import time

from ._contest import PEERS, run, version_of
from ._measure import show
from ._model_server import model_server

MEMORY = {"BENCH_STORE": "memory"}


def compare(url, entries, rounds, **options):
    """Rounds are interleaved, so that a slow moment of the machine is not one contestant's alone."""
    results = [
        {label: run(name, "standard_turns", url, env=env, **options) for label, (name, env) in entries.items()}
        for _ in range(rounds)
    ]
    return {
        label: {key: statistics.median(one[label][key] for one in results) for key in ("cpu_ms", "peak_mb")}
        for label in entries
    }


def standard_turn(url, history):
    entries = {"floor": ("aiohttp", None), "memory": ("ethos", MEMORY), "sqlite": ("ethos", None)}
    entries |= {name: (name, None) for name in (*PEERS, "openai")}
    figures = compare(url, entries, rounds=7, runs=5 if history else 11, history=history)
    cpu = {label: figure["cpu_ms"] for label, figure in figures.items()}
    print(f"\nThe standard turn with {history} messages of history: client CPU, against the floor")
    for label in ("floor", "openai", *PEERS):
        show(label, cpu[label], cpu["floor"])
    show("ethos, memory store", cpu["memory"], cpu["floor"], 2.5)
    show("ethos, SQLite store", cpu["sqlite"], cpu["floor"], None if history else 4)
    show("ethos, memory store, against the best peer", cpu["memory"], min(map(cpu.get, PEERS)), 1 / 4)


def many_sessions(url):
    figures = compare(url, {name: (name, None) for name in ("ethos", *PEERS)}, rounds=3, runs=1, sessions=200)
    for key, title, unit, target in (("cpu_ms", "CPU", "ms", 1 / 4), ("peak_mb", "peak memory", "MB", 1)):
        print(f"\n200 sessions at once, default store: {title}, against the best peer")
        best = min(figures[peer][key] for peer in PEERS)
        for name, figure in figures.items():
            show(name, figure[key], best, target if name == "ethos" else None, unit)


def start_up(url):
    names = (*PEERS, "ethos")
    rounds = [{name: run(name, "start_up", url, launched=time.time()) for name in names} for _ in range(5)]
    for key, title, target in (("ready_ms", "a ready agent", 1 / 2), ("answered_ms", "the first answer", None)):
        print(f"\nProcess start to {title}, default store: wall time, against the best peer")
        took = {name: statistics.median(one[name][key] for one in rounds) for name in names}
        for name in names:
            show(name, took[name], min(map(took.get, PEERS)), target if name == "ethos" else None)


def main():
    print("Peers:", ", ".join(f"{peer} {version_of(peer)}" for peer in PEERS))
    with model_server() as url:
        standard_turn(url, history=0)
        standard_turn(url, history=200)
        many_sessions(url)
        start_up(url)
