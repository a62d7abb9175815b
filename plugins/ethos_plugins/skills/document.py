"""Reads and writes SKILL.md: YAML front matter, then Markdown.

Many real files are not valid YAML, most often because of a colon in the description. So the front matter is split
into its top-level entries, and only a value that is quoted or a block goes to the YAML parser.
"""

import json
import re
import textwrap

from attrs import frozen

_FRONT_MATTER = re.compile(r"\s*---[^\S\n]*\n(.*?)^(?:---|\.\.\.)[^\S\n]*$\n?", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"""["']?([\w-]+)["']?[^\S\n]*:(.*)""")
_MAX_FRONT_MATTER_CHARS = 20_000
_WITHOUT_EFFECT = {"allowed-tools": "allowed-tools has no effect: the personality alone decides which tools there are"}
_FALSE = ("", "false", "no", "off", "0", "null")


class BadDocument(ValueError):
    """The file cannot be used as a skill. The message gives the cause and the next step."""


@frozen(kw_only=True)
class SkillDocument:
    name: str
    # On one line.
    description: str
    body: str
    only_when_named: bool
    # What the front matter asks for in vain.
    remarks: tuple[str, ...]


def parse(text: str) -> SkillDocument:
    """`text` has LF line endings and no byte-order mark."""
    if (found := _FRONT_MATTER.match(text)) is None:
        raise BadDocument("it has no front matter. Start it with `name:` and `description:` between two lines of ---")
    if len(found[1]) > _MAX_FRONT_MATTER_CHARS:
        raise BadDocument(f"its front matter is over {_MAX_FRONT_MATTER_CHARS:,} characters. Move text to the body")
    entries = _entries(found[1])
    if not (description := _value(entries.get("description", ""))):
        raise BadDocument("its front matter has no description. Add `description:`, and say when to use the skill")
    return SkillDocument(
        name=_value(entries.get("name", "")).partition(" #")[0],
        description=description,
        body=text[found.end() :].strip("\n"),
        only_when_named=_value(entries.get("disable-model-invocation", "").partition("#")[0]).lower() not in _FALSE,
        remarks=tuple(remark for key, remark in _WITHOUT_EFFECT.items() if key in entries),
    )


def render(name: str, description: str, body: str) -> str:
    # A JSON string is YAML too. The reference parser ends the front matter at any ---, even within quotes.
    quoted = json.dumps(description, ensure_ascii=False).replace("--", r"-\x2d")
    return f"---\nname: {name}\ndescription: {quoted}\n---\n\n{body}\n"


def _entries(front_matter: str) -> dict[str, str]:
    """Each top-level key, with all that follows its colon."""
    entries: dict[str, str] = {}
    key = ""
    for line in textwrap.dedent(front_matter).split("\n"):
        if entry := _ENTRY.fullmatch(line):
            if (key := entry[1].lower()) in entries and key in ("name", "description"):
                raise BadDocument(f"its front matter has `{key}` twice. Keep one")
            entries[key] = entry[2]
        elif key and not line.startswith("#"):
            entries[key] += f"\n{line}"
    return entries


def _value(written: str) -> str:
    """The value as one line of text. What YAML cannot read is taken as it was written."""
    value = written.strip()
    if value.startswith(("'", '"', "|", ">")):
        import yaml

        try:
            parsed = yaml.load(value, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
            parsed = None
        value = parsed if isinstance(parsed, str) else value
    return " ".join(value.encode(errors="replace").decode().split())
