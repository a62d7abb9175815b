"""Rewrites a script so that Monty computes what CPython would."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from attrs import frozen

from .refusals import Unsupported, refuse_unsupported
from .syntax import FUNCTIONS, ScriptNames, expression_of, names_in, parse, statements_of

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
# What a script can take from Monty's `ethos` module as it is, and the members of a ToolError.
_API, _ERROR_MEMBERS = ("call", "tools", "describe"), ("code", "message", "tool", "__name__")
Node = TypeVar("Node", bound=ast.AST)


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
            for new, old in zip(ast.walk(parse(self.code)), ast.walk(self.tree), strict=False)
            if isinstance(new, ast.stmt | ast.Call | ast.Name) and isinstance(old, type(new))
        )
        return [max([(0, 0, 1), *(start for start in starts if start[:2] <= place)])[2] for place in places]


def rewrite(code: str, arguments: Sequence[str], *, prints_last: bool = False) -> Rewritten:
    """With `prints_last`, a last expression is shown as in a notebook. Raises SyntaxError or Unsupported. It blocks."""
    try:
        tree = parse(code)
        refuse_unsupported(tree, names := ScriptNames(tree))
        if prints_last and tree.body and isinstance(last := tree.body[-1], ast.Expr):
            show = expression_of("lambda value: value is None or print(repr(value))")
            last.value = ast.Call(show, [last.value], [])
        rewriter = _Rewriter(tree, names, arguments)
        tree = ast.fix_missing_locations(rewriter.visit(tree))
        return Rewritten(ast.unparse(tree), frozenset(rewriter.mends), tree)
    except (RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, names: ScriptNames, arguments: Sequence[str]) -> None:
        self.mends: set[str] = set()
        self._arguments, self._docstring = arguments, ast.get_docstring(tree, clean=False)
        self._names = names
        self._has_paths = not {"pathlib", "Path", "PurePosixPath"}.isdisjoint(
            [*names.imported.values(), *names_in(tree)]
        )
        self._callees = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        self._scopes: list[ast.AST] = []
        # For each scope, the names that its generator expressions assign with `:=`.
        self._assigned: dict[ast.AST, set[str]] = {}

    def _mend(self, name: str, *arguments: ast.expr) -> ast.Call:
        """A call of a function in `mends`, such as "gaps.raised"."""
        self.mends.add(name.partition(".")[0])
        return ast.Call(expression_of(f"_ethos.{name}"), list(arguments), [])

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        return ast.copy_location(result, node) if isinstance(result, ast.expr) else result

    # Scopes and names.

    def _in_scope(self, node: Node) -> Node:
        self._scopes.append(node)
        self.generic_visit(node)
        self._scopes.pop()
        if isinstance(node, (ast.Module, *FUNCTIONS)):
            shared = {name for inner in node.body if isinstance(inner, ast.Global) for name in inner.names}
            for name in sorted(self._assigned.pop(node, ())):
                reach = "global" if isinstance(node, ast.Module) or name in shared else "nonlocal"
                setter = (
                    f"def _ethos_set_{name}(_ethos_value):\n {reach} {name}\n {name} = _ethos_value\n return {name}"
                )
                node.body[:0] = statements_of(setter)
                if reach == "nonlocal":
                    node.body += statements_of(f"if False: {name} = None")
        return node

    visit_Module = visit_Lambda = _in_scope

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        node.name = self._mangled(node.name)
        if node.name == "__exit__":
            named = [*node.args.posonlyargs, *node.args.args]
            error = named[2].arg if named[2:] else node.args.vararg and f"{node.args.vararg.arg}[-2]"
            node.body.insert(0, ast.Expr(self._mend("gaps.let_through", expression_of(error or "None"))))
            if named[3:]:  # Monty has no tracebacks, and None would say that there was no error
                node.body[:0] = statements_of(f"{named[3].arg} = {error}")
        return self._in_scope(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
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
        elif node.id == "__doc__" and node.id not in self._names.own and not isinstance(self._scopes[-1], ast.ClassDef):
            return ast.Constant(self._docstring)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.attr = self._mangled(node.attr)
        if isinstance(node.ctx, ast.Store):
            return self.generic_visit(node)
        if self._names.is_ethos(node.value) and node.attr not in _API:
            return self._mend("functions.named", ast.Constant(node.attr))
        if node.attr in _ERROR_MEMBERS and node not in self._callees:
            return self._mend("functions.member", self.visit(node.value), ast.Constant(node.attr))
        return self.generic_visit(node)

    # Imports.

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            name = alias.asname or alias.name
            if alias.name == "re":
                self.mends.add("regexes")
                statements += statements_of(f"{name} = _ethos.regexes")
            else:
                statements += [ast.Import([alias]), *self._fill_argv(f"{name}.argv" if alias.name == "sys" else "")]
        return [ast.copy_location(statement, node) for statement in statements]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        if node.module == "ethos":
            self.mends.add("functions")
            wanted = {alias.asname or alias.name: alias.name for alias in node.names}
            wanted = {name: name for name in (*_API, "call_many", "ToolError")} if "*" in wanted else wanted
            return statements_of(
                "\n".join(f"{name} = _ethos.functions.named({tool!r})" for name, tool in wanted.items())
            )
        if node.module == "re":
            self.mends.add("regexes")
            node.module = "_ethos.regexes"
        names = [alias.asname or "argv" for alias in node.names if node.module == "sys" and alias.name in ("argv", "*")]
        return [node, *self._fill_argv(names[0] if names else "")]

    def _fill_argv(self, argv: str) -> list[ast.stmt]:
        """Monty has no setting for the arguments, and makes a new `sys` for each import."""
        return statements_of(f"{argv}[1:] = {list(self._arguments)!a}") if argv and self._arguments else []

    # Errors.

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        uses = [inner for statement in node.body for inner in ast.walk(statement)]
        reads = "text" if any(isinstance(use, ast.Name) and use.id == node.name for use in uses) else ""
        reads = (
            "args" if reads and any(isinstance(use, ast.Attribute) and use.attr == "args" for use in uses) else reads
        )
        self.generic_visit(node)
        node.type, node.name = node.type or expression_of("BaseException"), node.name or f"_ethos_error_{node.lineno}"
        node.body.insert(
            0, ast.If(self._mend("gaps.is_gap", expression_of(node.name), ast.Constant(reads)), [ast.Raise()], [])
        )
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        node.exc = node.exc and self._mend("gaps.raised", node.exc)
        return node

    # Values.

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
            if isinstance(side, ast.Attribute) and side.attr in self._names.methods
            else side
            for side in (node.left, *node.comparators)
        ]
        return node

    # Calls.

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, keywords = self._names.standard(node.func), {keyword.arg for keyword in node.keywords}
        if name == "getattr" and node.args[1:] and self._names.is_ethos(node.args[0]):
            return self._mend("functions.named", self.visit(node.args[1]))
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
        is_encoded = not keywords.isdisjoint(("encoding", "errors"))
        match node.func:
            case ast.Name() if name == "open" and is_encoded:
                return ast.Call(self._mend("gaps.open_file").func, node.args, node.keywords)
            case ast.Attribute(owner, "open" | "read_text" | "write_text" as method) if is_encoded:
                mend = "gaps.open_path" if method == "open" else f"gaps.{method}"
                return ast.Call(self._mend(mend).func, [owner, *node.args], node.keywords)
            case ast.Attribute(owner, "iterdir" | "walk" as method) if self._has_paths:
                node.func.value = self._mend("gaps.listed", owner, ast.Constant(method))
        return node if keywords else self._mended_call(node, name, has_one)

    def _mended_call(self, node: ast.Call, name: str, has_one: bool) -> ast.expr:
        owner = self._names.standard(node.func.value) if isinstance(node.func, ast.Attribute) else ""
        is_imported = owner == "itertools" or (isinstance(node.func, ast.Name) and node.func.id in self._names.imported)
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
        if name == "seek":
            node.func.value = self._mend("gaps.sought", node.func.value)
        if name == "tell" or (name == "seek" and ast.unparse(ast.Tuple(node.args, ast.Load())) != "(0,)"):
            node.func.value = self._mend("gaps.positioned", node.func.value)
        return node

    # Generator expressions.

    def _all_items(self, node: ast.expr) -> ast.expr:
        """Rewrites an expression whose items are all taken at once."""
        # A list would let out the StopIteration of a `next`, which a generator turns into an error.
        if isinstance(node, ast.GeneratorExp) and "next" not in names_in(node):
            return ast.copy_location(self.visit(ast.ListComp(node.elt, node.generators)), node)  # type: ignore[no-any-return]
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.GeneratorExp):
            return self._mend("iterators.drained", self.visit(node))
        return self.visit(node)  # type: ignore[no-any-return]

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        node.value = self._all_items(node.value) if isinstance(node.ctx, ast.Load) else self.visit(node.value)
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        _Assignments(self._scopes[-1], self._assigned).generic_visit(node)
        return self._generator(node.elt, node.generators)

    def _generator(self, element: ast.expr, clauses: list[ast.comprehension]) -> ast.expr:
        """`(x for t in items if c)` becomes `Generator(items, lambda item: [x for t in [item] if c])`."""
        first, *rest = clauses
        one_item = ast.comprehension(first.target, expression_of("[_ethos_item]"), first.ifs, first.is_async)
        step: Any = expression_of("lambda _ethos_item: None")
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
        return ast.Call(expression_of(f"_ethos_set_{node.target.id}"), [self.visit(node.value)], [])
