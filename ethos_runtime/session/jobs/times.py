"""When a job is due."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, pairwise
from typing import NamedTuple

from ...errors import ConfigError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_RANGE = re.compile(r"(\w+)-(\w+)(?:/0*([1-9][0-9]*))?")


class _Field(NamedTuple):
    """One of an expression's five fields. Its `values` start again with each `cycle`."""

    unit: str
    cycle: str
    values: range
    names: Sequence[str] = ()

    def number(self, word: str) -> int | None:
        if word in self.names:
            return self.values[self.names.index(word)]
        return int(word) if word.isascii() and word.isdigit() and int(word) in self.values else None


_FIELDS = (
    _Field("minutes", "hour", range(60)),
    _Field("hours", "day", range(24)),
    _Field("days", "month", range(1, 32)),
    _Field("months", "year", range(1, 13), "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()),  # noqa: SIM905
    _Field("days", "week", range(7), ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")),
)
_CRON_FORM = 'Give minute, hour, day of the month, month and weekday, as in "0 9 * * MON-FRI".'
_LONGEST_CRON = 500
# So that `at=datetime.now(UTC)` means at once, though it has passed by the time that it is checked.
_JUST_PASSED = timedelta(minutes=1)
# More than two hours' worth of the densest expression, so that a gap which spans an hour is among them.
_TIMES_CHECKED = 130


def now() -> datetime:
    """The one clock of all that concerns jobs."""
    return datetime.now(UTC)


def one_time(at: datetime, zone: tzinfo) -> datetime:
    """`at` in UTC. A naive one is read in `zone`."""
    try:
        due = (at if at.utcoffset() is not None else at.replace(tzinfo=zone)).astimezone(UTC)
        due.astimezone(zone)  # it is shown in that zone, so it must be in range there too
    except OverflowError:
        raise ConfigError(f"The time {at.isoformat()} is out of range. Give a nearer one.") from None
    return due


def check_not_passed(due: datetime, zone: tzinfo) -> None:
    if due < now() - _JUST_PASSED:
        then, present = (_readable(time.astimezone(zone)) for time in (due, now()))
        raise ConfigError(f"{then} has passed: it is now {present}. Give a later time.")


def first_time(cron: str, zone: tzinfo, min_interval_s: float) -> datetime:
    """The expression's first time from now on. Raises ConfigError if it is faulty, or comes too often or never."""
    from cronsim import CronSimError

    # cronsim takes a sixth field too, for seconds, but then fires twice on the day when the clocks go back.
    if len(cron) > _LONGEST_CRON or len(_spelled_out(cron).split()) != 5:
        raise ConfigError(f"The cron expression {cron!r:.80} does not have five short fields. {_CRON_FORM}")
    try:
        due = next_time(cron, zone, after=now())
    except CronSimError as error:
        raise ConfigError(f"The cron expression {cron!r:.80} cannot be read: {error}. {_CRON_FORM}") from None
    _check_steps(cron)
    if due is None:
        raise ConfigError(f"The cron expression {cron!r:.80} never comes due. {_CRON_FORM}")
    # In UTC, so that the day when the clocks go forward does not make a daily job too frequent.
    times = islice(_times(cron, now()), _TIMES_CHECKED)
    gap = min(((later - earlier).total_seconds() for earlier, later in pairwise(times)), default=min_interval_s)
    if gap < min_interval_s:
        raise ConfigError(
            f"The cron expression {cron!r:.80} has times {gap:g} s apart, and the least is {min_interval_s:g} s. "
            "Make it less frequent, or lower min_interval_s under [schedules]."
        )
    return due


def next_time(cron: str, zone: tzinfo, *, after: datetime) -> datetime | None:
    """In UTC. None if the expression has no time in the next fifty years."""
    # In an hour that the clocks repeat, cronsim can give a time of its first pass, which is over.
    in_utc = (time.astimezone(UTC) for time in _times(cron, after.astimezone(zone)))
    return next((time for time in in_utc if time > after), None)


def _times(cron: str, start: datetime) -> Iterator[datetime]:
    from cronsim import CronSim

    return CronSim(_spelled_out(cron), start)


def _check_steps(cron: str) -> None:
    """A step does not carry over into the next cycle, so `*/90` would fire each hour."""
    for text, field in zip(cron.split(), _FIELDS, strict=False):
        for step in map(int, re.findall(r"/([0-9]+)", text)):
            if step > len(field.values):
                raise ConfigError(
                    f"The cron expression {cron!r:.80} would not fire every {step} {field.unit}, since a step starts "
                    f"again with each {field.cycle}. List the times, in several jobs if need be: every 90 minutes is "
                    '"0 */3 * * *" and "30 1-23/3 * * *".'
                )


def _spelled_out(cron: str) -> str:
    """The expression in the forms that cronsim reads."""
    texts = _SHORTHANDS.get(cron.strip().lower(), cron).upper().split()
    if len(texts) != len(_FIELDS):
        return cron
    return " ".join(
        ",".join(_unwrapped(term, field) for term in text.split(","))
        for text, field in zip(texts, _FIELDS, strict=True)
    )


def _unwrapped(term: str, field: _Field) -> str:
    """A range that passes the end of its cycle, such as FRI-MON, becomes a list."""
    if not (found := _RANGE.fullmatch(term)):
        return term
    first, last = field.number(found[1]), field.number(found[2])
    if first is None or last is None or first <= last:
        return term
    values = [*range(first, field.values.stop), *range(field.values.start, last + 1)]
    return ",".join(map(str, values[:: int(found[3] or 1)]))


def _readable(time: datetime) -> str:
    return f"{time:%A %Y-%m-%d %H:%M} ({time.tzinfo})"
