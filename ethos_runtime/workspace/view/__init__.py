"""The host's side of a script's view of the workspace: what it may see, and how its changes come back."""

from ...script.view import ScriptView, ViewRequest


def open_view(request: ViewRequest) -> ScriptView:
    from .workspace_view import WorkspaceView  # a runtime that runs no script never loads it

    return WorkspaceView(request)
