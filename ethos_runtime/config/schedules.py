"""The `[schedules]` table."""

from collections.abc import Iterable
from datetime import tzinfo

from attrs import field, frozen
from attrs.validators import ge, gt

from ..errors import ConfigError

_WITH_CITIES = ("Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Indian/", "Pacific/")


@frozen(kw_only=True)
class ScheduleSettings:
    timezone: str | None = None
    max_per_session: int = field(default=50, validator=ge(0))
    max_per_sender: int = field(default=10, validator=ge(0))
    min_interval_s: float = field(default=60, validator=ge(0))
    max_running: int = field(default=32, validator=ge(1))
    poll_s: float = field(default=1, validator=gt(0))
    claim_s: float = field(default=15, validator=gt(0))
    # The names of watchers and middleware that the jobs which were made under them may now do without.
    retired_guards: tuple[str, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.timezone is not None:
            self.zone()

    def zone(self, name: str | None = None) -> tzinfo:
        """The time zone of that name. With no name, that of these settings, or else the host's."""
        import zoneinfo

        name = self.timezone if name is None else name
        if name is None:
            name = _host_zone()
        try:
            return zoneinfo.ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            hint = _hint(name, zoneinfo.available_timezones())
            raise ConfigError(
                f"There is no time zone {name!r:.80}.{hint} "
                'Give the IANA name of a city that has the same time, such as "Europe/Berlin", or "UTC".'
            ) from None


def _hint(name: str, zones: Iterable[str]) -> str:
    """Only a slip in a city's name gets one. Other names that look alike, such as IST and MST, are hours apart."""
    from difflib import get_close_matches

    by_city = {zone.rpartition("/")[2].lower(): zone for zone in sorted(zones) if zone.startswith(_WITH_CITIES)}
    city = name[:100].strip().rpartition("/")[2].lower().replace(" ", "_")
    close = get_close_matches(city, by_city, n=1, cutoff=0.9)
    return f" Did you mean {by_city[close[0]]!r}?" if close else ""


def _host_zone() -> str:
    """Its name, since a job is fired by other hosts too."""
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (KeyError, ValueError, OSError):
        raise ConfigError("This host's time zone has no name. Set `timezone` under [schedules].") from None
