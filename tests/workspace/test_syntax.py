import pytest

from ethos_runtime.standalone import create_agent_tools
from ethos_runtime.workspace.syntax import tools as syntax_tools
from tests.support.workspaces import tools_over

# Valid source, and its outline.
OUTLINES = {
    "a.py": ("@deco\nclass A:\n    def f(self):\n        pass\n", ["class A (2-4)", "  def f(self) (3-4)"]),
    "a.ts": (
        "export interface I {\n  f(): void\n}\nconst g = () => {\n}\nconst n = 1\n",
        ["export interface I (1-3)", "  f(): void (2-2)", "const g = () => (4-5)"],
    ),
    "a.tsx": ("function A() {\n  return <b/>\n}\n", ["function A() (1-3)"]),
    "a.js": ("class A {\n  f() {\n  }\n}\n", ["class A (1-4)", "  f() (2-3)"]),
    "a.go": ("package p\ntype T struct {\n}\nfunc (t T) F() {\n}\n", ["type T struct (2-3)", "func (t T) F() (4-5)"]),
    "a.rs": ("mod m {\n  impl T {\n    fn f() {}\n  }\n}\n", ["mod m (1-5)", "  impl T (2-4)", "    fn f() {} (3-3)"]),
    "A.java": ("class A {\n  void f() {\n  }\n}\n", ["class A (1-4)", "  void f() (2-3)"]),
    "a.cs": ("namespace N {\n  class A {\n  }\n}\n", ["namespace N (1-4)", "  class A (2-3)"]),
}
OTHERS = {
    "a.rb": "def f\nend\n",
    "a.php": "<?php echo 1;\n",
    "a.sh": "echo hi\n",
    "a.css": "a { color: red }\n",
    "a.ini": "; note\n[s]\nk = v\n  more\n",
    "a.ps1": "Write-Host 'x'\n",
    "a.c": "int main() { return 0; }\n",
}


@pytest.mark.parametrize("name", OUTLINES)
async def test_outline_lists_the_declarations(workspace, name):
    source, expected = OUTLINES[name]
    header, *rows = (await tools_over(workspace, {name: source})("outline", path=name)).text.split("\n")
    assert header.startswith(f"{name} — ") and header.endswith(f", {source.count(chr(10))} lines")
    assert rows == [f"  {row}" for row in expected]


@pytest.mark.parametrize("name", [*OUTLINES, *OTHERS])
async def test_broken_source_is_written_with_a_warning_and_fails_the_check(workspace, name):
    call, source = tools_over(workspace), OTHERS.get(name) or OUTLINES[name][0]
    for text, ok in ((source, True), (source + "[ ) }\n" + ") (\n", False)):
        written = await call("write_file", path=name, content=text)
        assert ("\nwarning: " not in written.text) == ok
        assert (await call("check_syntax", path=name)).data["ok"] == ok


async def test_an_error_is_placed_by_characters(workspace):
    report = (
        await tools_over(workspace, {"a.c": 'int f() {\r\n  return "é"\r\n}\r\n'})("check_syntax", path="a.c")
    ).data
    assert report["language"] == "cpp"
    assert report["errors"] == [{"kind": "missing", "line": 2, "column": 13, "near": ";"}]


async def test_the_syntax_tools_have_limits(workspace, monkeypatch):
    files = {
        "many.py": "def f(): pass\n" * 2003,
        "bad.c": "int f() { return 1 }\n" * 60,
        "big.py": "#" * 2_000_001,
        "a.txt": "",
    }
    call = tools_over(workspace, files)
    assert (await call("outline", path="many.py")).text.endswith("(2000-2000)\n[3 more symbols not shown]")
    report = (await call("check_syntax", path="bad.c")).data
    assert len(report["errors"]) == 50 and report["truncated"] and report["error_count"] == 60
    monkeypatch.setattr(syntax_tools, "_SECONDS", 0)
    codes = [(await call("outline", path=path)).code for path in ("big.py", "a.txt", "bad.c", "many.py")]
    assert codes == ["too_large", "invalid_input", "invalid_input", "timeout"]


async def test_without_tree_sitter_the_syntax_tools_are_hidden(workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.workspace.syntax.parser.find_spec", lambda name: None)
    tools = create_agent_tools(workspace)
    assert len(tools.list_tools()) == 23 and (await tools.call_tool("outline", {"path": "a.py"})).code == "not_found"
