"""The program that `PageReader` runs. It answers one page at a time, and ends when its input does."""

import json
import signal
import sys

import trafilatura

# Longer than any deadline of the host's: this only ends a worker that is stuck after its host has died.
_ORPHAN_SECONDS = 120


def read(html: bytes, url: str) -> tuple[str | None, str]:
    if (tree := trafilatura.load_html(html)) is None:  # a fragment with no document around it
        tree = trafilatura.load_html(b"<html><body>" + html + b"</body></html>")
    if tree is None:
        return None, ""
    title = " ".join((tree.findtext(".//title") or "").split())[:300]
    text = trafilatura.extract(tree, url=url, output_format="markdown", include_links=True)
    return title or None, text or trafilatura.html2txt(tree)


def main() -> None:
    while header := sys.stdin.buffer.readline():
        url, size = json.loads(header)
        html = sys.stdin.buffer.read(size)
        signal.alarm(_ORPHAN_SECONDS)
        reply = json.dumps(read(html, url)).encode()
        signal.alarm(0)
        sys.stdout.buffer.write(b"%d\n%s" % (len(reply), reply))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
