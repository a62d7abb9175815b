"""The standard turn, many sessions at once, and start-up, beside other agent frameworks."""

import time

from ._contest import PEERS, interleaved, run, version_of
from ._measure import show
from ._model_server import model_server

ROUNDS = 3
# asyncio reads a socket into a new buffer of 256 KB. In a process as small as the floor's, glibc maps and unmaps that
# for every read, which a larger process, or the floor when it shares one with ethos, is spared.
HEAP_KEPT = {"MALLOC_MMAP_THRESHOLD_": "4000000", "MALLOC_TRIM_THRESHOLD_": "40000000"}
OURS = {
    "floor": ("aiohttp", HEAP_KEPT),
    "floor, with glibc's own thresholds": ("aiohttp", {}),
    "floor, with a commit before each call": ("aiohttp_and_sqlite", HEAP_KEPT),
    "ethos, memory store": ("ethos", {"BENCH_STORE": "memory"}),
    "ethos, SQLite store, read-only tools": ("ethos", {"BENCH_STORE": "sqlite", "BENCH_READ_ONLY": "1"}),
    "ethos, SQLite store": ("ethos", {"BENCH_STORE": "sqlite"}),
}
THEIRS = {peer: (peer, {}) for peer in PEERS}
STORED = "ethos, SQLite store"


def apart(url, entries, **options):
    return {label: run(name, "standard_turns", url, env=env, **options) for label, (name, env) in entries.items()}


def against_the_floor(title, figures, target):
    print(f"\n{title}: client CPU, against the floor")
    for label, figure in figures.items():
        row = f"{label} ({figure['sleeps']:.0f} sleeps, {figure['faults']:.0f} faults)"
        show(row, figure["cpu_ms"], figures["floor"]["cpu_ms"], target if label == STORED else None)


def standard_turn(url, history, rounds=ROUNDS):
    """By two methods. Each is judged against the target, so the less flattering one decides."""
    entries, runs = OURS | THEIRS | {"openai": ("openai", {})}, 3 if history else 11
    title, target = f"The standard turn with {history} messages of history", None if history else 2.2
    alone = interleaved(lambda: apart(url, entries, runs=runs, history=history), rounds)
    against_the_floor(f"{title}, each in its own process", alone, target)
    best = min(alone[peer]["cpu_ms"] for peer in PEERS)
    show(f"{STORED}, against the best peer", alone[STORED]["cpu_ms"], best, 1 / 4)
    options = {"entries": OURS, "runs": 3 * runs, "history": history}
    together = interleaved(lambda: run("ethos", "alternating_turns", url, **options), rounds)
    against_the_floor(f"{title}, turn by turn in one process", together, target)
    show(f"{STORED}, against the best peer", together[STORED]["cpu_ms"], best, 1 / 4)


def many_sessions(url, rounds=ROUNDS):
    entries = {label: OURS[label] for label in ("floor", "floor, with a commit before each call", STORED)} | THEIRS
    figures = interleaved(lambda: apart(url, entries, runs=1, sessions=200), rounds)
    for key, title, unit, target in (("cpu_ms", "CPU", "ms", 1 / 4), ("peak_mb", "peak memory", "MB", 1)):
        print(f"\n200 sessions at once: {title}, against the best peer")
        best = min(figures[peer][key] for peer in PEERS)
        for label, figure in figures.items():
            show(label, figure[key], best, target if label == STORED else None, unit)


def start_up(url, rounds=ROUNDS):
    names = (*PEERS, "ethos")
    figures = interleaved(lambda: {name: run(name, "start_up", url, launched=time.time()) for name in names}, rounds)
    for key, title, target in (("ready_ms", "a ready agent", 1 / 2), ("answered_ms", "the first answer", None)):
        print(f"\nProcess start to {title}, default store: wall time, against the best peer")
        best = min(figures[peer][key] for peer in PEERS)
        for name in names:
            show(name, figures[name][key], best, target if name == "ethos" else None)


def main():
    print("Peers:", ", ".join(f"{peer} {version_of(peer)}" for peer in PEERS))
    with model_server() as url:
        standard_turn(url, history=0, rounds=7)
        standard_turn(url, history=200)
        many_sessions(url)
        start_up(url)
