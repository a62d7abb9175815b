import pytest

from ethos_runtime import tool

STYLES = {
    "Google": "Args:\n    city (str): Where it is,\n        in English.\n\nReturns:\n    Degrees.",
    "Sphinx": ":param city: Where it is,\n    in English.\n:type city: str\n:returns: Degrees.",
    "NumPy": "Parameters\n----------\ncity : str\n    Where it is,\n    in English.\n\n"
    "Returns\n-------\nint\n    Degrees.",
}


@pytest.mark.parametrize("style", STYLES)
def test_an_arguments_description_is_read_in_each_style(style):
    def weather(city: str) -> int: ...

    weather.__doc__ = f"Tell the weather.\n\nNote: it may be wrong.\n\n{STYLES[style]}"
    made = tool(weather)
    assert made.input_schema["properties"]["city"]["description"] == "Where it is, in English."
    assert made.description.startswith("Tell the weather.\n\nNote: it may be wrong.")
    assert "Degrees." in made.description
    assert "Where it is" not in made.description
