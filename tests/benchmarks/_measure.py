import asyncio
import statistics
import time


async def median_ms(action, runs, *, pause=0, clock=time.perf_counter):
    """The median time of `await action()`, after one run to warm up."""
    times = []
    for _ in range(runs + 1):
        await asyncio.sleep(pause)
        start = clock()
        await action()
        times.append((clock() - start) * 1000)
    return statistics.median(times[1:])


def show(label, value, baseline=None, target=None, unit="ms"):
    """One row: a figure, its ratio to the baseline, and whether that is at most `target`."""

    def spell(ratio):
        return f"1/{1 / ratio:.1f}" if ratio < 0.6 else f"{ratio:.2f}x"

    row = f"{label:<68}{value:>10.2f} {unit:<3}"
    if baseline:
        row += f"{spell(value / baseline):>9}"
    if target:
        row += f"  target {spell(target)}: {'met' if value / baseline <= target else 'MISSED'}"
    print(row, flush=True)
