"""What Monty would get wrong and no rewriting can mend. A script that has any of it is not run."""

import ast

from .syntax import FUNCTIONS, ScriptNames, bound_name, names_in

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


class Unsupported(Exception):
    """The script has something that Monty would get wrong."""

    def __init__(self, node: ast.AST, what: str) -> None:
        super().__init__(f"line {getattr(node, 'lineno', 1)} {what}")


def refuse_unsupported(tree: ast.Module, names: ScriptNames) -> None:
    """Raises Unsupported."""
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef():
                _check_class(node, names)
            case ast.Call():
                _check_call(node, names)
            case ast.GeneratorExp():
                _check_generator(node)
            case ast.Attribute(ctx=ast.Store()):
                _check_special_name(node, node.attr)
            case ast.Name(id="eval" | "exec") if node.id not in names.own:
                raise Unsupported(node, f"uses {node.id}. Write the code out, or use json.loads")
            case ast.Constant(value=str(text)) if text.encode(errors="ignore").decode() != text:
                raise Unsupported(node, "has half of a surrogate pair. Write the character itself, or as \\U0001F600")
            case ast.Try(finalbody=[first, *_]) if any(map(_leaves, node.finalbody)):
                # Leaving `finally` swallows the error, even one that stands for something that Monty lacks.
                raise Unsupported(first, "has a `finally` with return, break or continue. Move that out of it")


def _check_class(node: ast.ClassDef, names: ScriptNames) -> None:
    for member in node.body:
        for part in [member] if isinstance(member, FUNCTIONS) else ast.walk(member):
            _check_special_name(part, bound_name(part))
    decorators = [one.func if isinstance(one, ast.Call) else one for one in node.decorator_list]
    if node.bases and "dataclass" in map(names.standard, decorators):
        raise Unsupported(node, "has a dataclass with a base, whose fields it would lose. Repeat the fields")


def _check_call(node: ast.Call, names: ScriptNames) -> None:
    name = names.standard(node.func)
    if name == "type" and len(node.args) == 3:
        raise Unsupported(node, "makes a class with type(). Use a class statement")
    if name in ("datetime", "time", "replace") and any(keyword.arg == "fold" for keyword in node.keywords):
        raise Unsupported(node, "gives a time a `fold`. Use an offset from UTC")
    if name == "setattr" and node.args[1:] and isinstance(attribute := node.args[1], ast.Constant):
        _check_special_name(node, str(attribute.value))


def _check_generator(node: ast.GeneratorExp) -> None:
    """Once it is rewritten, each item has loop variables of its own, where CPython has one set for the whole loop."""
    looped = {name for clause in node.generators for name in names_in(clause.target)}
    for kept in node.elt.elts if isinstance(node.elt, ast.Tuple | ast.List) else [node.elt]:
        if isinstance(kept, ast.Lambda | ast.GeneratorExp):
            later = kept.body if isinstance(kept, ast.Lambda) else kept.elt
            if (looped & names_in(later)) - {bound_name(inner) for inner in ast.walk(kept)}:
                raise Unsupported(kept, "yields a lambda or a generator that uses the loop's variable. Use a list")


def _check_special_name(node: ast.AST, name: str | None) -> None:
    if name and name.startswith("__") and name.endswith("__") and name not in _SPECIAL_NAMES:
        raise Unsupported(node, f"defines {name}, which it would ignore. Use a plain method or a function")


def _leaves(statement: ast.stmt) -> bool:
    return any(isinstance(inner, ast.Return | ast.Break | ast.Continue) for inner in ast.walk(statement))
