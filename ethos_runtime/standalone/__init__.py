"""The workspace tools and their dispatch, for a loop that is someone else's."""

from .agent_tools import AgentTools, ToolInfo, create_agent_tools
from .guard import GuardContext, GuardedPath, Question

__all__ = ["AgentTools", "GuardContext", "GuardedPath", "Question", "ToolInfo", "create_agent_tools"]
