"""`Tool` and `@tool`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack, overload

from attrs import NOTHING, evolve, field, fields, frozen
from attrs.validators import ge, gt, optional

from ..errors import ConfigError, did_you_mean
from ..events import Audience, audiences_within
from .effects import Effect, NamedPath, Paths, effect_of, paths_in, usual_paths
from .result import ToolError
from .schema.arguments import ArgumentChecker, UnknownKey, fill_defaults
from .schema.hints import schema_of
from .schema.signature import Signature, read_signature

if TYPE_CHECKING:
    from .context import ToolContext
    from .skills import SkillLibrary
    from .watchers import ToolCall

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(TypedDict, total=False):
    toolset: str
    read_only: bool
    sequential: bool
    script_safe: bool
    needs_approval: bool | Callable[[ToolCall], bool | str | None]
    timeout: float
    max_result_chars: int | None
    bounds_itself: bool
    audience: Audience
    advertised: bool
    untrusted: bool
    outward: bool
    paths: Paths
    effect: Effect
    value_key: str | None


@frozen(kw_only=True, eq=False)
class Tool:
    """Something that a model or a script can call. Make one with `@tool` or `Tool.from_schema`."""

    name: str = field()
    description: str
    input_schema: Mapping[str, Any]
    function: Callable[..., Any]
    data_schema: Mapping[str, Any] | None = None
    toolset: str = "custom"
    read_only: bool = False
    # True when its results hold other people's text.
    untrusted: bool = False
    # True for a read-only tool that sends its arguments somewhere that they choose.
    outward: bool = False
    effect: Effect = field(repr=False)
    paths: Paths = field(repr=False)
    # True makes a call take its turn among the workspace changes of its reply.
    sequential: bool = False
    script_safe: bool = False
    # A function may decide call by call; a string from it is the reason shown to the approver.
    needs_approval: bool | Callable[[ToolCall], bool | str | None] = False
    # For the built-in shell: a reason from this is put to a person even when approvals are off.
    always_asks: Callable[[ToolCall], str | None] | None = None
    timeout: float = field(default=120, validator=gt(0))
    max_result_chars: int | None = field(default=None, validator=optional(ge(1)))
    # True when the tool keeps its own text within the output limit.
    bounds_itself: bool = False
    audience: Audience = field(default="user", validator=lambda _tool, _field, value: audiences_within(value))
    # False keeps the tool out of the model's list; scripts still find it.
    advertised: bool = True
    # For a tool whose `data` lacks its `value`: the key under which `ethos.<name>()` adds that to the `data`.
    value_key: str | None = None
    # A personality that has this tool has this library's skills, and run_code can run their scripts.
    skills: SkillLibrary | None = field(default=None, repr=False)
    _signature: Signature | None = field(default=None, repr=False)

    @effect.default
    def _effect_of_toolset(self) -> Effect:
        return effect_of("clarify" if self.name == "clarify" else self.toolset)

    @paths.default
    def _paths_of_effect(self) -> Paths:
        return usual_paths(read_only=self.read_only) if self.effect.on in ("files", "workspace") else {}

    @name.validator
    def _check_name(self, _: object, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ConfigError(f"{name!r} cannot name a tool. Use 1 to 64 letters, digits, _ and -.")

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        input_schema: Mapping[str, Any],
        handler: Callable[[ToolContext[Any], dict[str, Any]], Any],
        *,
        data_schema: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool from raw JSON Schema. The handler is given the context and the checked arguments."""
        _check_options(options)
        made = cls(
            name=name,
            description=description,
            input_schema=input_schema,
            function=handler,
            data_schema=data_schema,
            **options,
        )
        if fault := made.checker.schema_fault() if isinstance(input_schema, Mapping) else "it must be a mapping":
            raise ConfigError(f"The input schema of the tool {name} is not valid: {fault}. Correct the schema.")
        return made

    @cached_property
    def checker(self) -> ArgumentChecker:
        return ArgumentChecker(self.input_schema)

    @property
    def can_change(self) -> bool:
        """A script changes nothing by itself, but its calls can."""
        return not self.read_only or self.effect.runs_script

    def paths_in(self, args: Mapping[str, Any]) -> list[NamedPath]:
        return paths_in(args, self.paths)

    def check(self, args: object) -> tuple[dict[str, Any], list[UnknownKey]]:
        """The arguments to run with, and the ignored ones that a model must be told of. Raises `invalid_input`."""
        is_ours, remote = self.effect.arguments == "ours", self.effect.arguments == "remote"
        checked, ignored = self.checker.check(args, strict=self.can_change)
        # Defaults come after the check, so that a faulty one fails no call. A class or a server applies its own,
        # since it may need to know which fields were sent.
        if self._signature:
            checked |= {key: value for key, value in self._signature.plain_defaults.items() if key not in checked}
        elif not remote:
            fill_defaults(checked, self.input_schema)
        # To another's tool, a `description` may have been meant as content.
        return checked, [key for key in ignored if not (is_ours and key.is_remark)]

    @cached_property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))

    @property
    def takes_context(self) -> bool:
        """Whether its author has asked for a ToolContext. Our own tools and remote ones never read its `deps`."""
        return bool(self.effect.arguments == "an_authors" and self._signature and self._signature.context_name)

    @property
    def lacks_instance(self) -> bool:
        return bool(self._signature and self._signature.takes_self and not inspect.ismethod(self.function))

    def bind(self, context: ToolContext[Any], args: dict[str, Any]) -> Callable[[], Any]:
        if self._signature is None:
            return partial(self.function, context, args)
        return partial(self.function, **self._signature.keywords(context, args))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the plain function, with no checks and no policy."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        if instance is None or self._signature is None or not inspect.isfunction(self.function):
            return self
        return evolve(self, function=self.function.__get__(instance, owner))


def settled_args(tool: Tool | None, args: dict[str, Any]) -> dict[str, Any]:
    """As the tool would get them, so that leaving a default out is the same as giving it."""
    try:
        return tool.check(dict(args))[0] if tool else args
    except ToolError:
        return args


# The fields of a tool that are not read from its function.
_OPTIONS = [
    one.name for one in fields(Tool) if one.default is not NOTHING and one.name not in ("data_schema", "_signature")
]


class ToolSource(Protocol):
    """Tools that cost something to find. `tools()` is awaited in each turn of a personality that uses them.

    A personality uses a source when it names the source or its plugin, or lists an unknown tool whose name
    starts with the source's optional `prefix`, which may be a tuple. Its optional `notes` are read after each
    `tools()`: a sentence for each thing that fell short, which the policy lists in `not_in_effect`. One whose
    tools will never change can say so with `is_fixed = True`, and is then not asked again in each turn.
    """

    @property
    def name(self) -> str: ...

    async def tools(self) -> Sequence[Tool]: ...


class LazyTools:
    """Tools that cost something to import or to build. `make` is called once, when a personality first has one.

    Their names are known from the start, so a clash with another tool is found as early as any.
    """

    def __init__(self, names: Sequence[str], make: Callable[[], Iterable[Tool]]) -> None:
        self.names, self._make = names, make

    @cached_property
    def by_name(self) -> dict[str, Tool]:
        tools = {one.name: one for one in self._make()}
        if tools.keys() != set(self.names):
            raise ConfigError(f"LazyTools names {list(self.names)}, but makes {list(tools)}. Make the two agree.")
        return tools


@overload
def tool(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    data: object = None,
    **options: Unpack[ToolOptions],
) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, data: object = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    data: object = None,
    **options: Unpack[ToolOptions],
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function or method: schemas from its hints, descriptions from its docstring.

    `data` is the type of the result's `data`, for a function that returns a ToolResult.
    """
    _check_options(options)

    def build(function: Callable[..., Any]) -> Tool:
        if not callable(function):
            raise ConfigError(f"`tool` takes a function, not {function!r:.80}. Options go by name: @tool(name=...).")
        signature = read_signature(function)
        return Tool(
            name=name or signature.name,
            description=signature.description if description is None else description,
            input_schema=signature.input_schema,
            data_schema=signature.data_schema if data is None else schema_of(data),
            function=function,
            signature=signature,
            **options,
        )

    return build if function is None else build(function)


def _check_options(options: Mapping[str, object]) -> None:
    for option in options.keys() - _OPTIONS:
        if option.endswith("schema"):
            advice = " Schemas come from the type hints and `data`, or from Tool.from_schema."
        else:
            advice = did_you_mean(option, ("name", "description", *_OPTIONS)) or f" Known: {', '.join(_OPTIONS)}."
        raise ConfigError(f"A tool has no option {option!r}.{advice}")
