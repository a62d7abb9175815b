"""The todo tools. The list is part of the session's stored state, so compaction spares it."""

from typing import Any, Literal, NotRequired, TypedDict

from ethos_runtime import ToolContext, ToolError, ToolResult, tool
from ethos_runtime.tools import effect_of

Status = Literal["pending", "in_progress", "completed"]

_KEY = "todo"
_MAX_ITEMS = 100
_MAX_CHARS = 500
_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}

_ONLY_THE_LIST = effect_of("todo", harmless=True)


class NewTodo(TypedDict):
    content: str
    activeForm: NotRequired[str]
    status: NotRequired[Status]


class Todo(TypedDict):
    id: str
    content: str
    activeForm: str
    status: Status
    notes: str


# The tools that change the list never await, so calls made side by side cannot lose each other's changes.


@tool(toolset="todo", effect=_ONLY_THE_LIST, sequential=True)
async def todo_set(ctx: ToolContext[Any], todos: list[NewTodo]) -> ToolResult:
    """Replace your todo list. Use it to plan work of three or more steps.

    Args:
        todos: Such as content "Run the tests", activeForm "Running the tests".
    """
    return _store(ctx, [_make(number, todo) for number, todo in enumerate(todos, 1)])


@tool(toolset="todo", effect=_ONLY_THE_LIST, sequential=True)
async def todo_add(
    ctx: ToolContext[Any],
    content: str,
    activeForm: str = "",
    notes: str = "",
    position: Literal["start", "end"] | int = "end",
) -> ToolResult:
    """Add one task to your todo list.

    Args:
        position: A number counts from 0.
    """
    todos = _load(ctx)
    # No task is ever removed alone, so the count gives an id that is free.
    new = _make(len(todos) + 1, NewTodo(content=content, activeForm=activeForm), notes)
    index = 0 if position == "start" else len(todos) if position == "end" else max(0, min(position, len(todos)))
    todos.insert(index, new)
    return _store(ctx, todos)


@tool(toolset="todo", effect=_ONLY_THE_LIST, sequential=True)
async def todo_update(
    ctx: ToolContext[Any],
    id: str,
    status: Status | None = None,
    content: str | None = None,
    activeForm: str | None = None,
    notes: str | None = None,
) -> ToolResult:
    """Change one task. Set one at a time in_progress, and completed once it is really done."""
    todos = _load(ctx)
    if (todo := next((todo for todo in todos if todo["id"] == id), None)) is None:
        known = f"The ids run from t1 to t{len(todos)}." if todos else "The list is empty. Start one with todo_set."
        raise ToolError("not_found", f"There is no task {id[:40]!r}. {known}")
    if status is not None:
        todo["status"] = status
    if content is not None:
        todo["content"] = content
    if activeForm is not None:
        todo["activeForm"] = activeForm
    if notes is not None:
        todo["notes"] = notes
    return _store(ctx, todos)


@tool(toolset="todo", effect=_ONLY_THE_LIST, read_only=True, sequential=True, data=list[Todo])
async def todo_list(
    ctx: ToolContext[Any], filter: Literal["open", "all", "pending", "in_progress", "completed"] = "open"
) -> ToolResult:
    """Read your todo list.

    Args:
        filter: open is pending and in_progress.
    """
    todos = _load(ctx)
    wanted = {"open": ("pending", "in_progress"), "all": tuple(_BOXES)}.get(filter, (filter,))
    shown = [todo for todo in todos if todo["status"] in wanted]
    return ToolResult(text=_checklist(shown, todos), data=shown)


@tool(toolset="todo", effect=_ONLY_THE_LIST, sequential=True)
async def todo_clear(ctx: ToolContext[Any]) -> ToolResult:
    """Empty your todo list."""
    return _store(ctx, [])


def _make(number: int, new: NewTodo, notes: str = "") -> Todo:
    status, active = new.get("status", "pending"), new.get("activeForm", "")
    return Todo(id=f"t{number}", content=new["content"], activeForm=active, status=status, notes=notes)


def _load(ctx: ToolContext[Any]) -> list[Todo]:
    return [todo.copy() for todo in ctx.session_state.get(_KEY, ())]


def _store(ctx: ToolContext[Any], todos: list[Todo]) -> ToolResult:
    """Check the list as a whole, so that a refused call changes nothing."""
    if len(todos) > _MAX_ITEMS:
        raise ToolError("too_large", f"A list holds {_MAX_ITEMS} tasks, not {len(todos)}. Plan in larger steps.")
    if len(started := [todo["id"] for todo in todos if todo["status"] == "in_progress"]) > 1:
        message = f"{' and '.join(started)} cannot be in progress together. Set one to completed or pending first."
        raise ToolError("invalid_input", message)
    for todo in todos:
        if not todo["content"].strip():
            raise ToolError("invalid_input", f"The content of {todo['id']} is empty. Say what is to be done.")
        if max(len(todo["content"]), len(todo["activeForm"]), len(todo["notes"])) > _MAX_CHARS:
            raise ToolError("too_large", f"A text of {todo['id']} is over {_MAX_CHARS} characters. Shorten it.")
    ctx.remember(_KEY, todos or None)
    return ToolResult(text=_checklist(todos, todos), data=todos)


def _checklist(shown: list[Todo], todos: list[Todo]) -> str:
    if not todos:
        return "The todo list is empty."
    completed = sum(todo["status"] == "completed" for todo in todos)
    hidden = f"; {len(todos) - len(shown)} not shown" if len(shown) < len(todos) else ""
    return "\n".join([*map(_line, shown), f"{completed} of {len(todos)} completed{hidden}."])


def _line(todo: Todo) -> str:
    notes = f" ({todo['notes']})" if todo["notes"] else ""
    return " ".join([_BOXES[todo["status"]], todo["id"], *f"{todo['content']}{notes}".split()])


def reminder(ctx: ToolContext[Any]) -> str | None:
    todos = _load(ctx)
    remaining = [todo for todo in todos if todo["status"] != "completed"]
    return f"# Your todo list, as this turn began\n{_checklist(remaining, todos)}" if remaining else None


TOOLS = (todo_set, todo_add, todo_update, todo_list, todo_clear)
