"""The bundled safety rules. They see a script's calls as they see the model's, and keep their state per session."""

from ethos_runtime import hookimpl
from ethos_runtime.tools import Watcher

from .credentials import CredentialRule
from .rate import RateRule
from .settings import Settings
from .streaks import StreakRule


class Plugin:
    @hookimpl
    def ethos_watchers(self, settings: Settings) -> list[Watcher]:
        rules: list[Watcher] = [StreakRule(settings)]
        if settings.max_calls_per_window:
            rules.append(RateRule(settings.max_calls_per_window, settings.window_s))
        if settings.network_after_credentials != "allow":
            rules.append(CredentialRule(settings))
        return rules
