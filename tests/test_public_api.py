"""What a release exports, every later one exports too. Add to the fixture; never take from it."""

import importlib
import json
from pathlib import Path

import pytest

RELEASED = json.loads((Path(__file__).parent / "fixtures/public-names.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_the_exported_names_are_the_released_ones(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == RELEASED[name].split()
    assert all(getattr(module, exported) is not None for exported in module.__all__)
