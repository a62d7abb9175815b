"""Parses a script, and tells what its names stand for."""

import ast
import threading
import warnings

FILENAME = "script.py"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# Before 3.11.8, two threads that parse at once can upset each other's count of the depth.
_parsing = threading.Lock()
# An odd escape in a script's string is nothing for the host's own log.
warnings.filterwarnings("ignore", module=r"script(\.py)?$")


class ScriptNames:
    """What the whole script defines and imports. A name that it gives a meaning anywhere is taken for its own."""

    def __init__(self, tree: ast.Module) -> None:
        nodes = list(ast.walk(tree))
        classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
        self.methods = {member.name for cls in classes for member in cls.body if isinstance(member, FUNCTIONS)}
        self.own = {name for node in nodes if (name := bound_name(node))}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module == "ethos":
                self.own |= {alias.asname or alias.name for alias in node.names}
        # The standard name of each thing that it imports.
        self.imported = {node.asname or node.name: node.name for node in nodes if isinstance(node, ast.alias)}

    def standard(self, node: ast.expr) -> str:
        """The name under which the standard library has this, or "" if it is the script's own or a tool."""
        if isinstance(node, ast.Attribute):
            return "" if node.attr in self.methods or self.is_ethos(node.value) else node.attr
        if isinstance(node, ast.Name) and node.id not in self.own:
            return self.imported.get(node.id, node.id)
        return ""

    def is_ethos(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self.standard(node) == "ethos"


def parse(code: str) -> ast.Module:
    with _parsing:
        return ast.parse(code, FILENAME)


def statements_of(code: str) -> list[ast.stmt]:
    """Our own code. It has no line numbers, so that it takes those of the place where it is put."""
    tree = parse(code)
    for node in ast.walk(tree):
        for position in node._attributes:
            delattr(node, position)
    return tree.body


def expression_of(code: str) -> ast.expr:
    return statements_of(code)[0].value  # type: ignore[attr-defined, no-any-return]


def bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, (ast.ClassDef, *FUNCTIONS)) else None


def names_in(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
