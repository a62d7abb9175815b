"""What the public modules export is there, and says what it is."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import ethos_runtime

PUBLIC = [
    "ethos_runtime",
    "ethos_runtime.bots",
    "ethos_runtime.commands",
    "ethos_runtime.config",
    "ethos_runtime.events",
    "ethos_runtime.providers",
    "ethos_runtime.replay",
    "ethos_runtime.sandbox",
    "ethos_runtime.store",
    "ethos_runtime.testing",
    "ethos_runtime.tools",
    "ethos_runtime.workspace",
]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_class_and_function_has_a_docstring(name):
    module = importlib.import_module(name)
    exported = [getattr(module, one) for one in module.__all__]
    assert [one for one in exported if (inspect.isclass(one) or inspect.isfunction(one)) and not one.__doc__] == []


@pytest.mark.parametrize("folder", ["session", "agent"])
def test_every_class_in_the_middle_of_the_runtime_has_a_docstring(folder):
    files = (Path(ethos_runtime.__file__).parent / folder).rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    assert classes
    assert [node.name for node in classes if not ast.get_docstring(node)] == []
