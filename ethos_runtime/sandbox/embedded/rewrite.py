"""Rewrites a script so that Monty computes what CPython would, and refuses a script for which that cannot be done."""

import ast
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeGuard, TypeVar

from attrs import frozen

FILENAME = "script.py"
# The built-ins that a script gets from `mends`, each with its module and its name there.
STAND_INS = {
    **{name: ("iterators", f"lazy_{name}") for name in ("enumerate", "zip", "reversed", "any", "all")},
    **{name: ("gaps", f"checked_{name}") for name in ("hasattr", "getattr")},
}

# These take all the items of their first argument at once, so a list does as well as a generator, and is faster.
_CONSUMERS = {
    *("sum", "sorted", "list", "tuple", "set", "frozenset", "dict", "bytes", "min", "max", "Counter", "deque"),
    *("join", "fromkeys", "union", "intersection", "difference", "writelines", "writerows"),
    *("fsum", "prod", "mean", "fmean", "median", "mode", "stdev", "pstdev", "variance", "quantiles"),
}
_OPERATORS = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "divmod", "pow"),
    *("lshift", "rshift", "and", "xor", "or"),
)
# The special names of a class that Monty honours. It passes over the others without a word.
_SPECIAL_NAMES = {
    f"__{name}__"
    for name in (
        *("new", "init", "post_init", "init_subclass", "repr", "str", "eq", "hash", "call", "doc", "match_args"),
        *("enter", "exit", "iter", "next", "contains", "getitem", "setitem", "copy", "deepcopy"),
        *("neg", "pos", "abs", "invert", "int", "float", "index", "round", "floor", "ceil", "trunc"),
        *_OPERATORS,
        *(f"r{name}" for name in _OPERATORS),
    )
}
# What the `ethos` module has by itself in Monty, and the members of a ToolError.
_API, _ERROR_MEMBERS = ("call", "call_many", "tools", "describe"), ("code", "message", "tool", "__name__")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# Before 3.11.8, two threads that parse at once can upset each other's count of the depth.
_parsing = threading.Lock()
# An odd escape in a script's string is nothing for the host's own log.
warnings.filterwarnings("ignore", module=r"script(\.py)?$")

Node = TypeVar("Node", bound=ast.AST)


class Unsupported(Exception):
    """The script has something that Monty would get wrong."""

    def __init__(self, node: ast.AST, what: str) -> None:
        super().__init__(f"line {getattr(node, 'lineno', 1)} {what}")


@frozen
class Rewritten:
    code: str
    # The modules of `mends` that the code needs.
    mends: frozenset[str]
    tree: ast.Module

    def original_lines(self, places: Iterable[tuple[int, int]]) -> list[int]:
        """For each line and column of the code, the line of the script that it came from. It blocks."""
        starts = sorted(
            (new.lineno, new.col_offset, old.lineno)
            for new, old in zip(ast.walk(_parse(self.code)), ast.walk(self.tree), strict=False)
            if isinstance(new, ast.stmt | ast.Call | ast.Name) and isinstance(old, type(new))
        )
        return [max([(0, 0, 1), *(start for start in starts if start[:2] <= place)])[2] for place in places]


def rewrite(code: str, arguments: Sequence[str], *, prints_last: bool = False) -> Rewritten:
    """With `prints_last`, a last expression is shown as in a notebook. Raises SyntaxError or Unsupported. It blocks."""
    try:
        tree = _parse(code)
        if prints_last and tree.body and isinstance(last := tree.body[-1], ast.Expr):
            show = _expression("lambda value: value is None or print(repr(value))")
            last.value = ast.Call(show, [last.value], [])
        rewriter = _Rewriter(tree, arguments)
        tree = ast.fix_missing_locations(rewriter.visit(tree))
        return Rewritten(ast.unparse(tree), frozenset(rewriter.mends), tree)
    except (RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


def _parse(code: str) -> ast.Module:
    with _parsing:
        return ast.parse(code, FILENAME)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, arguments: Sequence[str]) -> None:
        self.mends: set[str] = set()
        self._arguments, self._docstring = arguments, ast.get_docstring(tree, clean=False)
        nodes = list(ast.walk(tree))
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        self._methods = {member.name for cls in classes for member in cls.body if isinstance(member, _FUNCTIONS)}
        # A name that the script gives a meaning of its own is left alone.
        self._own_names = {name for node in nodes if (name := _bound_name(node))}
        self._own_names |= {
            alias.asname or alias.name for node in nodes if _is_from_ethos(node) for alias in node.names
        }
        # The standard name of what the script imports under another.
        self._imported = {node.asname or node.name: node.name for node in nodes if isinstance(node, ast.alias)}
        self._has_paths = not {"pathlib", "Path", "PurePosixPath"}.isdisjoint([*self._imported.values(), *_names(tree)])
        self._callees = {node.func for node in nodes if isinstance(node, ast.Call)}
        self._scopes: list[ast.AST] = []
        # For each scope, the names that its generator expressions assign with `:=`.
        self._assigned: dict[ast.AST, set[str]] = {}

    def _mend(self, name: str, *arguments: ast.expr) -> ast.Call:
        """A call of a function in `mends`, such as "gaps.raised"."""
        self.mends.add(name.partition(".")[0])
        return ast.Call(_expression(f"_ethos.{name}"), list(arguments), [])

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        return ast.copy_location(result, node) if isinstance(result, ast.expr) else result

    # Scopes and names.

    def _in_scope(self, node: Node) -> Node:
        self._scopes.append(node)
        self.generic_visit(node)
        self._scopes.pop()
        if isinstance(node, (ast.Module, *_FUNCTIONS)):
            shared = {name for inner in node.body if isinstance(inner, ast.Global) for name in inner.names}
            for name in sorted(self._assigned.pop(node, ())):
                reach = "global" if isinstance(node, ast.Module) or name in shared else "nonlocal"
                setter = (
                    f"def _ethos_set_{name}(_ethos_value):\n {reach} {name}\n {name} = _ethos_value\n return {name}"
                )
                node.body[:0] = _statements(setter)
                if reach == "nonlocal":
                    node.body += _statements(f"if False: {name} = None")
        return node

    visit_Module = visit_Lambda = _in_scope

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.name = self._mangled(node.name)
        if node.name == "__exit__":
            named = [*node.args.posonlyargs, *node.args.args]
            error = named[2].arg if named[2:] else node.args.vararg and f"{node.args.vararg.arg}[-2]"
            node.body.insert(0, ast.Expr(self._mend("gaps.let_through", _expression(error or "None"))))
            if named[3:]:  # Monty has no tracebacks, and None would say that there was no error
                node.body[:0] = _statements(f"{named[3].arg} = {error}")
        return self._in_scope(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for member in node.body:
            for part in [member] if isinstance(member, _FUNCTIONS) else ast.walk(member):
                _check_special_name(part, _bound_name(part))
        decorators = [
            decorator.func if isinstance(decorator, ast.Call) else decorator for decorator in node.decorator_list
        ]
        if node.bases and "dataclass" in map(self._standard_name, decorators):
            raise Unsupported(node, "has a dataclass with a base, whose fields it would lose. Repeat the fields")
        self._in_scope(node).decorator_list.append(self._mend("gaps.own_class").func)
        return node

    def _mangled(self, name: str) -> str:
        if name.startswith("__") and not name.endswith("__"):
            for scope in reversed(self._scopes):
                if isinstance(scope, ast.ClassDef):
                    return f"_{scope.name.lstrip('_')}{name}"
        return name

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.arg = self._mangled(node.arg)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        node.id = self._mangled(node.id)
        if node.id in STAND_INS:
            self.mends.add(STAND_INS[node.id][0])
        elif node.id in self._own_names:
            pass
        elif node.id in ("eval", "exec"):
            raise Unsupported(node, f"uses {node.id}. Write the code out, or use json.loads")
        elif node.id == "__doc__" and not isinstance(self._scopes[-1], ast.ClassDef):
            return ast.Constant(self._docstring)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self._mangled(node.attr)
        if isinstance(node.ctx, ast.Store):
            _check_special_name(node, node.attr)
        elif self._is_ethos(node.value) and node.attr not in _API:
            return self._mend("functions.named", ast.Constant(node.attr))
        elif node.attr in _ERROR_MEMBERS and node not in self._callees:
            return self._mend("functions.member", self.visit(node.value), ast.Constant(node.attr))
        return self.generic_visit(node)

    def _is_ethos(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self._standard_name(node) == "ethos"

    def _standard_name(self, callee: ast.expr) -> str:
        """The name under which the standard library has what is called, or "" if it is the script's own."""
        if isinstance(callee, ast.Attribute):
            return "" if callee.attr in self._methods or self._is_ethos(callee.value) else callee.attr
        if isinstance(callee, ast.Name) and callee.id not in self._own_names:
            return self._imported.get(callee.id, callee.id)
        return ""

    # Imports.

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            name = alias.asname or alias.name
            if alias.name == "re":
                self.mends.add("regexes")
                statements += _statements(f"{name} = _ethos.regexes")
            else:
                statements += [ast.Import([alias]), *self._fill_argv(f"{name}.argv" if alias.name == "sys" else "")]
        return [ast.copy_location(statement, node) for statement in statements]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module == "ethos":
            self.mends.add("functions")
            wanted = {alias.asname or alias.name: alias.name for alias in node.names}
            wanted = {name: name for name in (*_API, "ToolError")} if "*" in wanted else wanted
            return _statements("\n".join(f"{name} = _ethos.functions.named({tool!r})" for name, tool in wanted.items()))
        if node.module == "re":
            self.mends.add("regexes")
            node.module = "_ethos.regexes"
        names = [alias.asname or "argv" for alias in node.names if node.module == "sys" and alias.name in ("argv", "*")]
        return [node, *self._fill_argv(names[0] if names else "")]

    def _fill_argv(self, argv: str) -> list[ast.stmt]:
        """Monty has no setting for the arguments, and makes a new `sys` for each import."""
        return _statements(f"{argv}[1:] = {list(self._arguments)!a}") if argv and self._arguments else []

    # Errors.

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        uses = [inner for statement in node.body for inner in ast.walk(statement)]
        reads = "text" if any(isinstance(use, ast.Name) and use.id == node.name for use in uses) else ""
        reads = (
            "args" if reads and any(isinstance(use, ast.Attribute) and use.attr == "args" for use in uses) else reads
        )
        self.generic_visit(node)
        node.type, node.name = node.type or _expression("BaseException"), node.name or f"_ethos_error_{node.lineno}"
        node.body.insert(
            0, ast.If(self._mend("gaps.is_gap", _expression(node.name), ast.Constant(reads)), [ast.Raise()], [])
        )
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if any(isinstance(inner, ast.Return | ast.Break | ast.Continue) for inner in _walk(node.finalbody)):
            # Leaving `finally` swallows the error, so a gap must get past it.
            raise Unsupported(node.finalbody[0], "has a `finally` with return, break or continue. Move that out of it")
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and self._mend("gaps.raised", node.exc)
        return node

    # Values.

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str) and node.value.encode(errors="ignore").decode() != node.value:
            raise Unsupported(node, "has half of a surrogate pair. Write the character itself, or as \\U0001F600")
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        if node.conversion == -1 and isinstance(node.format_spec, ast.JoinedStr) and node.format_spec.values:
            node.value = self._mend("gaps.formatted", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self._has_paths and isinstance(node.op, ast.Div):
            node.right = self._mend("gaps.path_part", node.right)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left, *node.comparators = [
            self._mend("gaps.compared", side)
            if isinstance(side, ast.Attribute) and side.attr in self._methods
            else side
            for side in (node.left, *node.comparators)
        ]
        return node

    # Calls.

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, keywords = self._standard_name(node.func), {keyword.arg for keyword in node.keywords}
        if name == "getattr" and node.args[1:] and self._is_ethos(node.args[0]):
            return self._mend("functions.named", self.visit(node.args[1]))
        if name == "type" and len(node.args) == 3:
            raise Unsupported(node, "makes a class with type(). Use a class statement")
        if "fold" in keywords and name in ("datetime", "time", "replace"):
            raise Unsupported(node, "gives a time a `fold`. Use an offset from UTC")
        if name == "setattr" and node.args[1:] and isinstance(attribute := node.args[1], ast.Constant):
            _check_special_name(node, str(attribute.value))
        is_spread = any(isinstance(argument, ast.Starred) for argument in node.args)
        has_one = len(node.args) == 1 and not is_spread
        if name in ("min", "max") and has_one and "key" in keywords:
            self.generic_visit(node)
            return ast.Call(self._mend("iterators.extreme").func, [node.func, *node.args], node.keywords)
        if name in _CONSUMERS and node.args and not is_spread and (has_one or name not in ("min", "max")):
            first, node.args = self._all_items(node.args[0]), node.args[1:]
            self.generic_visit(node)
            node.args.insert(0, first)
            return node
        self.generic_visit(node)
        return node if keywords else self._mended_call(node, name, has_one)

    def _mended_call(self, node: ast.Call, name: str, has_one: bool) -> ast.expr:
        owner = self._standard_name(node.func.value) if isinstance(node.func, ast.Attribute) else ""
        is_imported = owner == "itertools" or (isinstance(node.func, ast.Name) and node.func.id in self._imported)
        if name == "islice":
            return self._mend("iterators.islice", *node.args)
        if name == "chain" and is_imported:
            return self._mend("iterators.Chain", ast.List(node.args, ast.Load()))
        if name in ("Path", "PurePosixPath", "joinpath", "with_name", "with_stem", "with_suffix") and self._has_paths:
            node.args = [
                part if isinstance(part, ast.Starred) else self._mend("gaps.path_part", part) for part in node.args
            ]
        if not isinstance(node.func, ast.Attribute):
            return node
        if name == "from_iterable" and owner == "chain":
            return self._mend("iterators.Chain", *node.args)
        if name in ("extend", "update") and has_one:
            return self._mend(f"iterators.{name}", node.func.value, *node.args)
        if name in ("strptime", "fromisoformat"):
            return self._mend(f"dates.{name}", node.func.value, *node.args)
        if name in ("iterdir", "elements"):
            return self._mend("iterators.iterator", node)
        if name == "tell" or (name == "seek" and ast.unparse(ast.Tuple(node.args, ast.Load())) != "(0,)"):
            node.func.value = self._mend("gaps.positioned", node.func.value)
        return node

    # Generator expressions.

    def _all_items(self, node: ast.expr) -> ast.expr:
        """Rewrites an expression whose items are all taken at once."""
        # A list would let out the StopIteration of a `next`, which a generator turns into an error.
        if isinstance(node, ast.GeneratorExp) and "next" not in _names(node):
            return ast.copy_location(self.visit(ast.ListComp(node.elt, node.generators)), node)  # type: ignore[no-any-return]
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.GeneratorExp):
            return self._mend("iterators.drained", self.visit(node))
        return self.visit(node)  # type: ignore[no-any-return]

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        node.value = self._all_items(node.value) if isinstance(node.ctx, ast.Load) else self.visit(node.value)
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        # Below, each item gets loop variables of its own, where CPython has one set for the whole loop.
        looped = {name for clause in node.generators for name in _names(clause.target)}
        for kept in node.elt.elts if isinstance(node.elt, ast.Tuple | ast.List) else [node.elt]:
            later = (
                kept.body if isinstance(kept, ast.Lambda) else kept.elt if isinstance(kept, ast.GeneratorExp) else None
            )
            if later and (looped & _names(later)) - {_bound_name(inner) for inner in ast.walk(kept)}:
                raise Unsupported(kept, "yields a lambda or a generator that uses the loop's variable. Use a list")
        self.generic_visit(node)
        _Assignments(self._scopes[-1], self._assigned).generic_visit(node)
        return self._generator(node.elt, node.generators)

    def _generator(self, element: ast.expr, clauses: list[ast.comprehension]) -> ast.expr:
        """`(x for t in items if c)` becomes `Generator(items, lambda item: [x for t in [item] if c])`."""
        first, *rest = clauses
        one_item = ast.comprehension(first.target, _expression("[_ethos_item]"), first.ifs, first.is_async)
        step: Any = _expression("lambda _ethos_item: None")
        step.body = ast.ListComp(self._generator(element, rest) if rest else element, [one_item])
        generator = self._mend("iterators.Generator", first.iter, step)
        return self._mend("iterators.Chain", generator) if rest else generator


class _Assignments(ast.NodeTransformer):
    """`:=` in a generator expression assigns in the scope around it, which a lambda can do only through a function."""

    def __init__(self, scope: ast.AST, assigned: dict[ast.AST, set[str]]) -> None:
        self._scope, self._assigned = scope, assigned

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if isinstance(self._scope, ast.Lambda | ast.ClassDef):
            raise Unsupported(node, "has `:=` in a generator inside a lambda. Use a function")
        self._assigned.setdefault(self._scope, set()).add(node.target.id)
        return ast.Call(_expression(f"_ethos_set_{node.target.id}"), [self.visit(node.value)], [])


def _check_special_name(node: ast.AST, name: str | None) -> None:
    if name and name.startswith("__") and name.endswith("__") and name not in _SPECIAL_NAMES:
        raise Unsupported(node, f"defines {name}, which it would ignore. Use a plain method or a function")


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    return (
        node.arg if isinstance(node, ast.arg) else node.name if isinstance(node, (ast.ClassDef, *_FUNCTIONS)) else None
    )


def _is_from_ethos(node: ast.AST) -> TypeGuard[ast.ImportFrom]:
    return isinstance(node, ast.ImportFrom) and node.module == "ethos"


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _walk(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for statement in statements:
        yield from ast.walk(statement)


def _statements(code: str) -> list[ast.stmt]:
    """Our own code. It has no line numbers, so that it takes those of the place where it is put."""
    statements = _parse(code).body
    for node in _walk(statements):
        for position in node._attributes:
            delattr(node, position)
    return statements


def _expression(code: str) -> ast.expr:
    return _statements(code)[0].value  # type: ignore[attr-defined, no-any-return]
