"""Help for testing tools, watchers and plugins.

The contract suites need pytest, so they load on first use. The fixtures are in `ethos_runtime.testing.fixtures`.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from ..errors import install_command
from .scripted import ScriptedModel, call

if TYPE_CHECKING:
    from .provider_contract import ProviderContract as ProviderContract
    from .sandbox_contract import SandboxContract as SandboxContract
    from .store_contract import StoreContract as StoreContract

__all__ = ["ScriptedModel", "call"]

_SUITES = {
    "ProviderContract": "provider_contract",
    "SandboxContract": "sandbox_contract",
    "StoreContract": "store_contract",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _SUITES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            import pytest
            import pytest_asyncio  # noqa: F401
        except ImportError as error:
            raise ImportError(f"{name} needs {error.name}. Run: {install_command('testing')}") from None
        module = f"{__name__}.{_SUITES[name]}"
        if module not in sys.modules:
            pytest.register_assert_rewrite(module)
        return getattr(import_module(module), name)
