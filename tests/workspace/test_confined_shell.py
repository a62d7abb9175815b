"""The confined shell. Every canary is the test's own."""

import asyncio
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from ethos_runtime import Approval, ConfigError, Personality, ToolContext, create_agent_tools, tool
from ethos_runtime.workspace import confined_tool, run_command
from tests.support.machine import eventually, require
from tests.support.workspaces import lay_out, snapshot, tools_over

CONFINED = {"workspace": {"shell": "confined"}}
TOOLSET = ["bash", "monitor_start", "monitor_stop", "write_file", "run_tests", "lint"]
# The child leaves the process group, and holds a lock that shows from outside whether it is alive.
WITH_CHILD = "echo begun; setsid flock lock sh -c 'trap \"\" TERM; touch held; sleep 60' & "


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    require(None if shutil.which("bwrap") else "bubblewrap is not installed")
    lay_out(tmp_path / "user", {".ssh/key": "CANARY", ".gitconfig": "# CANARY"})
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    return tmp_path / "user"


@pytest.fixture
def call(workspace):
    return tools_over(workspace, shell="confined")


@pytest.fixture
def open_shell(open_runtime):
    async def open_shell(toolset=TOOLSET, *, personality=(), config=CONFINED, **arguments):
        runtime = await open_runtime(
            personality=Personality(id="test", toolset=toolset, **dict(personality)), config=config, **arguments
        )
        return lambda tool, /, approve=None, **args: runtime.call_tool(tool, args, approve=approve)

    return open_shell


async def output(call, command, **more):
    result = await call("bash", command=command, **more)
    assert not result.is_error, result.text
    return result.data["stdout"]


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run(["git", *identity, "-C", folder, *map(str, arguments)], check=True, capture_output=True)


def repository(folder, *options):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", *options)
    git(folder, "commit", "--allow-empty", "-m", "first")


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


async def test_pytest_make_and_git_work_with_no_approval(open_shell, workspace):
    repository(workspace)
    recipe = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    makefile = f"test:\n\t{recipe}\nlint:\n\tgit log --format=%s > linted\n"
    lay_out(workspace, {"Makefile": makefile, "test_sum.py": "def test_sum(tmp_path): assert 1 + 1 == 2\n"})
    call = await open_shell()
    assert "1 passed" in (await call("run_tests")).text
    assert (await call("lint")).data["passed"]
    assert (workspace / "linted").read_text() == "first\n"
    assert (workspace / "linted").stat().st_uid == os.geteuid()
    assert "?? Makefile" in await output(call, "git status --short")


async def test_nothing_outside_the_workspace_is_read_or_written(call, tmp_path, user_home, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "CANARY")
    lay_out(tmp_path, {"beside": "CANARY", "work/link": {"symlink": user_home / ".ssh/key"}})
    places = "~/.ssh/key ~/.gitconfig ../beside link"
    assert "CANARY" not in await output(call, f"cat {places} /proc/*/environ; env")
    before = snapshot(tmp_path)
    await output(call, f"for path in {places} ~/new ../new; do echo x > $path; done")
    assert snapshot(tmp_path) == before


async def test_a_command_inherits_no_folder_and_cannot_change_the_hosts_devices(call):
    assert await output(call, "for fd in /proc/[0-9]*/fd/*; do [ -d $fd ] && echo $fd; done") == ""
    if os.geteuid() == 0:
        assert (await output(call, "findmnt -no OPTIONS /dev/null")).startswith("ro,")


async def test_the_hosts_listeners_are_out_of_reach(call, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server("sock", family=socket.AF_UNIX):
        for family, address in (("AF_INET", tcp.getsockname()), ("AF_UNIX", "sock")):
            code = f"import socket; socket.socket(socket.{family}).connect({address!r}); print('reached')"
            command = f'{sys.executable} -c "{code}" 2>&1'
            assert "Error: [Errno" in await output(call, command)
            assert await output(tools_over(workspace), command) == "reached\n"


async def test_what_only_its_owner_may_read_in_the_systems_settings_is_hidden(call, tmp_path, monkeypatch):
    from ethos_runtime.workspace.shell.confined import layout

    lay_out(settings := tmp_path / "etc", {"open": "open", "inner/closed": "CANARY", "keys/one": "CANARY"})
    (settings / "inner/closed").chmod(0o640)
    (settings / "keys").chmod(0o700)
    monkeypatch.setattr(layout, "_SYSTEM", (*layout._SYSTEM, str(settings)))
    monkeypatch.setattr(layout, "_SYSTEM_SETTINGS", (str(settings),))
    assert await output(call, f"cd {settings}; cat open inner/closed keys/one") == "open"


async def test_no_repository_can_be_changed(call, workspace):
    repository(workspace)
    repository(workspace / "deep/nested")
    (workspace / "stores").mkdir()
    repository(workspace / "apart", "--separate-git-dir", workspace / "stores/apart")
    await output(call, "true")
    before = snapshot(workspace)
    await output(
        call,
        "for git in .git deep/nested/.git stores/apart; do echo x >> $git/config; echo x > $git/commondir; "
        "ln $git/config linked; mv -T $git $git.old; done; echo x > apart/.git; mv stores moved; mv deep moved",
    )
    assert snapshot(workspace) == before


async def test_a_new_repository_is_set_aside(call, workspace):
    repository(workspace / "old")
    lay_out(workspace, {"linked/.git": {"symlink": "../old/.git"}})
    result = await call("bash", command="git init -q new; git init -q; rm linked/.git; git init -q linked")
    assert "may not make new/.git. It was renamed to .git-set-aside-" in result.data["stderr"]
    assert list(workspace.rglob(".git")) == [workspace / "old/.git"]
    assert len(list(workspace.rglob(".git-set-aside-*/HEAD"))) == 3


async def test_a_repository_in_a_folder_that_was_scanned_before_is_guarded(call, workspace, monkeypatch):
    monkeypatch.setattr("ethos_runtime.workspace.shell.confined.scan._SETTLED_NS", 0)
    (workspace / "a/b").mkdir(parents=True)
    await output(call, "true")
    repository(workspace / "a/b")
    assert await output(call, "touch a/b/.git/new || echo refused") == "refused\n"


async def test_a_worktree_sees_its_own_repository_and_no_other(tmp_path):
    repository(tmp_path / "main")
    repository(tmp_path / "other")
    git(tmp_path / "main", "worktree", "add", tmp_path / "tree")
    git(tmp_path / "other", "worktree", "add", tmp_path / "elsewhere")
    claim = {"claim/.git": f"gitdir: {tmp_path}/other/.git/worktrees/elsewhere"}
    call = tools_over(tmp_path / "tree", claim, shell="confined")
    assert await output(call, "git log --format=%s; ls ../other/.git; touch ../main/.git/x && echo wrote") == "first\n"


async def test_toolchains_in_the_home_work_without_their_credentials(call, workspace, user_home, monkeypatch):
    programs = [".cargo/bin/one", ".pyenv/versions/3/bin/two", "sdk/bin/three"]
    lay_out(user_home, dict.fromkeys(programs, "#!/bin/sh\necho ran\n") | {".cargo/credentials.toml": "CANARY"})
    for program in programs:
        (user_home / program).chmod(0o755)
    links = {".venv/bin/two": user_home / programs[1], "planted": user_home / ".ssh"}
    lay_out(workspace, {name: {"symlink": target} for name, target in links.items()})
    (user_home / "bin").symlink_to(workspace / "planted")
    folders = [*(user_home / name for name in (".cargo/bin", "sdk/bin", "", "bin")), workspace / "planted", os.defpath]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    command = "one; .venv/bin/two; three; cat ~/.cargo/cred* ~/.ssh/key; touch ~/.cargo/bin/x && echo wrote"
    assert await output(call, command) == "ran\n" * 3


async def test_private_paths_and_a_home_inside_the_workspace_stay_closed(open_shell, workspace, monkeypatch):
    files = {"etc/ethos.toml": '# CANARY\n[workspace]\nshell = "confined"', "var/home/key": "CANARY"}
    lay_out(workspace, files | {"users/me/key": "CANARY"})
    monkeypatch.setenv("HOME", str(workspace / "users/me"))
    call = await open_shell(config=workspace / "etc/ethos.toml", home=workspace / "var/home")
    await output(call, "mv etc a; mv var b; mv users c; echo x > etc/ethos.toml; echo x > var/home/key")
    assert await output(call, "grep -r CANARY .") == ""
    assert {name: (workspace / name).read_text() for name in files} == files


async def test_a_missing_private_path_is_neither_left_behind_nor_made(open_shell, workspace):
    call = await open_shell(home=workspace / "home", store="memory")
    await output(call, "true")
    assert os.listdir(workspace) == [".ethos-state"]
    assert "may not make home" in (await call("bash", command="mkdir home")).data["stderr"]
    assert not (workspace / "home").exists()
    assert (await call("monitor_start", lambda *_: True, command="mkdir home")).code == "confinement_failed"


async def test_the_home_cannot_be_the_workspace(user_home):
    assert "project's folder" in (await tools_over(user_home, shell="confined")("bash", command="true")).error


async def test_only_the_write_roots_are_written_and_only_with_write_file(open_shell, workspace, tmp_path):
    lay_out(tmp_path, {"shelf/book": "read\n"})
    reach = {"read_roots": [".", "../shelf"], "write_roots": ["out"]}
    command = "cat ../shelf/book; for folder in . out ../shelf; do touch $folder/x && echo $folder; done"
    assert await output(await open_shell(personality=reach), command) == "read\nout\n"
    assert await output(await open_shell(["bash", "edit_file"], personality=reach), command) == "read\n"


async def test_file_tools_that_reach_anywhere_do_not_widen_a_command(workspace, tmp_path):
    lay_out(tmp_path, {"beside": "CANARY", "door": {"symlink": workspace}})
    call = tools_over(tmp_path / "door", shell="confined", confine_to_workspace=False)
    assert await output(call, f"cat ../beside; touch {tmp_path}/door/made") == ""
    assert (workspace / "made").exists()


@pytest.mark.parametrize(("owner", "other"), [("acme", "zeta"), ("acme", None), (None, "acme")])
async def test_a_tenant_sees_only_its_own_saved_output(open_runtime, owner, other):
    runtime = await open_runtime(toolset=TOOLSET, config=CONFINED)

    def caller(tenant):
        session = runtime.session(f"of-{tenant}", tenant=tenant)
        return lambda tool, **args: runtime.call_tool(tool, args, session=session)

    await output(caller(owner), "echo PAYROLL; seq 20000")
    search = "grep -rh PAYROLL .ethos-state; touch .ethos-state/x && echo wrote"
    assert await output(caller(owner), search) == "PAYROLL\n"
    assert await output(caller(other), search) == ""


@pytest.mark.parametrize("tool", ["bash", "monitor_start", "run_tests", "lint"])
async def test_unconfined_needs_a_yes_each_time_even_with_approvals_off(open_shell, tmp_path, tool):
    command = f"touch {tmp_path}/outside"
    config = CONFINED | {"plugins": {"code": {"test_command": command, "lint_command": command}}}
    call = await open_shell(personality={"approval_mode": "off"}, config=config)
    args = {"command": command} if tool in ("bash", "monitor_start") else {}
    assert (await call(tool, **args, unconfined=True)).code == "tool_blocked"
    assert not (await call(tool, **args, unconfined=False)).is_error
    assert not (tmp_path / "outside").exists()

    reasons = []
    await call(tool, lambda _, why: reasons.append(why) or Approval(True), **args, unconfined=True)
    await eventually((tmp_path / "outside").exists)
    assert reasons[0].endswith("on the host, unconfined")


async def test_unconfined_needs_a_yes_with_no_guard_and_ends_with_its_call(call, workspace):
    assert (await call("bash", command="true", unconfined=True)).code == "denied"
    asking = tools_over(workspace, shell="confined", elicit=lambda _: True)
    assert await output(asking, "cat ~/.ssh/key", unconfined=True) == "CANARY"
    assert await output(asking, "cat ~/.ssh/key") == ""


async def test_a_programs_own_tool_can_run_commands_as_bash_does(workspace):
    @tool(needs_approval=True)
    async def peek(ctx: ToolContext) -> str:
        """Shows the key."""
        return (await run_command(ctx, "cat ~/.ssh/key")).output

    call = tools_over(workspace, shell="confined", tools=[confined_tool(peek)], elicit=lambda _: True)
    assert "No such file" in (await call("peek")).text
    assert (await call("peek", unconfined=True)).text == "CANARY"


def test_only_a_confined_shell_tells_the_model_of_it(workspace):
    def mentions(**options):
        tools = create_agent_tools(workspace, **options).list_tools()
        return [tool.name for tool in tools if "confined" in f"{tool.description}{tool.input_schema}"]

    assert mentions() == []
    assert mentions(shell="confined") == ["bash", "monitor_start"]
    with pytest.raises(ConfigError, match="'host' or 'confined'"):
        mentions(shell="Confined")


@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel", "stop"])
async def test_no_process_outlasts_its_command(call, workspace, ending):
    command = WITH_CHILD + "until [ -e go ]; do sleep 0.02; done"
    if ending == "stop":
        monitor = (await call("monitor_start", command=command)).data["id"]
    else:
        task = asyncio.ensure_future(call("bash", command=command, timeout_ms=1000 if ending == "timeout" else 0))
    await eventually((workspace / "held").exists)
    if ending == "exit":
        (workspace / "go").touch()
        assert (await task).data["exit_code"] == 0
    elif ending == "timeout":
        assert (await task).code == "timeout"
    elif ending == "cancel":
        task.cancel()
        await asyncio.wait([task])
    else:
        assert not is_free(workspace / "lock")
        await call("monitor_stop", id=monitor)
    await eventually(lambda: is_free(workspace / "lock"), timeout=5)


async def test_a_monitor_outlives_the_program_that_started_it(call, workspace):
    command = "flock -u 1; until [ -e go ]; do sleep 0.02; done; cat ~/.ssh/key 2> /dev/null; echo done >&2; exit 3"
    program = f"""
import asyncio, ethos_runtime
tools = ethos_runtime.create_agent_tools({str(workspace)!r}, shell="confined")
print(asyncio.run(tools.call_tool("monitor_start", {{"command": {command!r}}})).data["id"])
"""
    monitor = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.strip()
    assert (await call("monitor_poll", id=monitor)).data["running"]
    (workspace / "go").touch()

    async def ended():
        polled = (await call("monitor_poll", id=monitor)).data
        return not polled["running"] and polled

    assert await eventually(ended) == {"running": False, "output": "done\n", "next_offset": 5, "exit_code": 3}


@pytest.mark.parametrize("tool", ["bash", "monitor_start"])
@pytest.mark.parametrize(("place", "cause"), [("bin", "no namespaces here"), ("work/bin", "not installed")])
async def test_a_bubblewrap_that_fails_or_lies_in_the_workspace_is_an_error(
    call, tmp_path, workspace, monkeypatch, tool, place, cause
):
    lay_out(tmp_path / place, {"bwrap": "#!/bin/sh\necho 'bwrap: no namespaces here' >&2; exit 1\n"})
    (tmp_path / place / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / place))
    result = await call(tool, command="echo > ran")
    assert result.code == "confinement_failed"
    assert cause in result.error
    assert not (workspace / "ran").exists()
    assert (await call("monitor_list")).data["monitors"] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run on an unprivileged host")
def test_an_unprivileged_host_is_confined_alike():
    # The first call loads the modules, which the user may be unable to read.
    program = """
import asyncio, os, sys, ethos_runtime
def run(command):
    tools = ethos_runtime.create_agent_tools(sys.argv[1], shell="confined")
    return asyncio.run(tools.call_tool("bash", {"command": command})).data
run("true"), os.chown(sys.argv[1] + "/.ethos-state", 65534, 65534)
os.setgroups([]), os.setgid(65534), os.setuid(65534)
print(run("touch made; cat ../beside; touch .git/x || echo refused")["stdout"], end="")
"""
    with tempfile.TemporaryDirectory() as name:
        lay_out(top := Path(name), {"beside": "CANARY", "work/.git": {"dir": True}})
        for path in (top, *top.rglob("*")):
            os.chown(path, 65534, 65534)
        done = subprocess.run([sys.executable, "-c", program, top / "work"], capture_output=True, text=True)
        assert done.stdout == "refused\n", done.stderr
        assert (top / "work/made").stat().st_uid == 65534


async def test_a_command_sees_no_credentials_but_may_make_its_own(open_shell, workspace):
    lay_out(
        workspace, {".env": "CANARY", "deploy/id_rsa": "CANARY", "alias": {"symlink": ".env"}, ".env.example": "A="}
    )
    call = await open_shell()
    assert await output(call, "cat .env deploy/id_rsa alias .env.example; echo made > test.key") == "A="
    assert (workspace / "test.key").read_text() == "made\n"


async def test_a_command_cannot_change_what_runs_later(open_shell, workspace):
    kept = [".husky/pre-commit", ".vscode/tasks.json", "sub/AGENTS.md", "env/pyvenv.cfg", "env/bin/activate"]
    lay_out(workspace, dict.fromkeys(kept, "as it was"))
    call = await open_shell()
    await output(
        call, f"for path in {' '.join(kept)}; do echo x > $path; rm $path; done; mv sub other; echo x > app.txt"
    )
    assert {(workspace / path).read_text() for path in kept} == {"as it was"}
    assert (workspace / "app.txt").exists()


@pytest.mark.parametrize("path", [".mcp.json", "deep/er/CLAUDE.md", ".github/workflows/ci.yml", "regex.py", "org/a.py"])
async def test_a_new_file_that_would_run_later_is_set_aside(open_shell, workspace, monkeypatch, path):
    monkeypatch.syspath_prepend(workspace)
    call = await open_shell()
    result = await call("bash", command=f"mkdir -p $(dirname {path}); echo x > {path}; echo x > notes.txt")
    assert "set-aside" in result.text
    assert not (workspace / path).exists()
    assert (workspace / "notes.txt").exists()


async def test_a_monitor_needs_approval_since_it_outlasts_that_check(open_shell, workspace):
    call = await open_shell()
    assert (await call("monitor_start", command="echo x > .envrc")).code == "tool_blocked"
    assert not (workspace / ".envrc").exists()
