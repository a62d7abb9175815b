"""The sandbox contract. The sandboxes themselves load on first use."""

from .contract import Exit, Sandbox, SandboxError, Script, ScriptHost

__all__ = ["Exit", "Sandbox", "SandboxError", "Script", "ScriptHost"]
