"""Adds servers to ethos.toml. They are appended, so that what the user wrote stays as it is."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
import tomli_w

from ethos_runtime import ConfigError

from ..private_files import draft_of


def append_servers(config: Path, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """All or nothing. Afterwards only the file's owner can read it, since servers bring their keys."""
    config = config.resolve()  # a link into someone's dotfiles stays a link
    addition = tomli_w.dumps({"plugins": {"mcp": {"servers": tables}}})
    try:
        raw = config.read_bytes() if config.exists() else b""
        text = raw.decode(encoding := json.detect_encoding(raw))
        if text:
            addition = ("\n" if text.endswith("\n") else "\n\n") + addition
        text += addition.replace("\n", "\r\n") if "\r\n" in text else addition
        tomli.loads(text)
        with draft_of(config, text.encode(encoding)) as draft:
            draft.replace(config)
    except tomli.TOMLDecodeError as error:
        raise ConfigError(
            f"Nothing was imported, because {config} cannot take more servers: {error.msg}. "
            "If it gives them between { and }, write each as a [plugins.mcp.servers.NAME] table."
        ) from None
    except OSError as error:
        raise ConfigError(f"Nothing was imported, because {config} cannot be written: {error.strerror}.") from None
