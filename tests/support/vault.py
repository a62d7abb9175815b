"""A command that prints a new key at each run."""

_SCRIPT = """
cd "$0"
if [ -e locked ]; then echo "Log in first." >&2; exit 3; fi
printf x >> runs
echo "$1-$(($(wc -c < runs)))-0123456789"
"""


class Vault:
    def __init__(self, folder, name="rotating-key"):
        self._folder, self._name = folder, name
        (folder / "runs").touch()

    def setting(self, **more):
        return {"command": ["sh", "-c", _SCRIPT, str(self._folder), self._name], **more}

    def key(self, run):
        return f"{self._name}-{run}-0123456789"

    @property
    def runs(self):
        return (self._folder / "runs").stat().st_size

    def lock(self):
        (self._folder / "locked").touch()
