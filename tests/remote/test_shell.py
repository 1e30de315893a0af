"""Commands and the workspace through a shell on this machine, with no SSH in between."""

import contextlib
import errno
import os
import shutil
import socket
import subprocess
import threading
import time

import pytest

from bfsubmit.errors import ConfigError, Unavailable
from bfsubmit.execution.folder import FolderWorkspace
from bfsubmit.execution.remote.host import Connection, ShellHost
from bfsubmit.execution.remote.shell import Shell
from bfsubmit.execution.workspace import Chunk


@pytest.fixture
def start_shell():
    with contextlib.ExitStack() as stack:

        def start(patience, command="exec sh -s", wrap=lambda stream: stream):
            ours, theirs = socket.socketpair()
            with theirs:
                streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
                environment = os.environ | {"SHELL": "/bin/sh"}
                process = subprocess.Popen(["sh", "-c", command], env=environment, **streams)
            stack.callback(process.wait)
            stack.callback(process.kill)
            stack.enter_context(ours)
            closed = threading.Event()

            def close():
                closed.set()
                ours.shutdown(socket.SHUT_RDWR)

            shell = Shell(wrap(ours), lambda: not closed.is_set(), close, patience)
            shell.process = process
            return shell

        yield start


@pytest.fixture(params=["sh", "bash --posix"])
def host(request, start_shell):
    command = f"echo Welcome; printf 'no line end'; exec {request.param} -s"
    return ShellHost("box", Connection("box", lambda patience: start_shell(patience, command)), 60)


FILES = {
    "a/bytes": bytes(range(256)) * 300,
    "a/empty": b"",
    "a/deep folder/ü'$x \\ *": b"one\n",
    "a/" + "long" * 50: b"\n\n",
    "-rf": b"no line end",
    "a/.hidden": b"x",
    "a/imitation": b"\n==> ./a/empty <==\nforged\n",
}


def test_workspace_answers_as_a_local_folder_does(host, tmp_path):
    def story(workspace):
        told = [workspace.names("a"), workspace.read(["a/bytes"], 5)]
        workspace.create(["a/claim"], b"too early")
        workspace.delete(["a"])
        workspace.write(FILES)
        os.symlink("bytes", f"{workspace.root}/a/link")
        os.symlink("nowhere", f"{workspace.root}/a/dangling")
        os.mkfifo(f"{workspace.root}/a/pipe")
        workspace.create(["a/claim", "a/empty", "b/claim"], b"100%\\n\0 mine\n")
        workspace.create(["a/claim"], b"too late")
        paths = [*FILES, "a", "a/link", "a/dangling", "a/pipe", "a/claim", "b/claim", "-rf/below"]
        told += [workspace.read(paths, limit) for limit in (1, 4, 1000, 10**6)]
        told += [sorted(workspace.names(folder)) for folder in ("", "a", "b")]
        told += [sorted(os.listdir(f"{workspace.root}/a"))]
        told += [os.stat(f"{workspace.root}/{path}").st_mode for path in ("", "a", "a/bytes")]
        workspace.delete(["a/link", "a/deep folder", "-rf", "missing"])
        return [*told, workspace.read(paths, 10)]

    told = story(host.workspace(f"{tmp_path}/there it's"))
    assert told == story(FolderWorkspace(f"{tmp_path}/here"))
    assert told[-1]["a/bytes"] == Chunk(bytes(range(246, 256)), 76800)


def test_more_paths_than_one_command_line_holds(host, tmp_path):
    workspace = host.workspace(str(tmp_path))
    files = {f"a/{index}-{'x' * 100}": b"%d\n" % index for index in range(2000)}
    workspace.write(files)
    assert {path: chunk.data for path, chunk in workspace.read(files, 100).items()} == files
    workspace.delete(files)
    assert workspace.names("a") == []


def test_folder_below_the_home_is_found_on_the_host(host, bfsubmit_home):
    workspace = host.workspace("~/work")
    workspace.write({"a": b"1"})
    assert workspace.root == f"{bfsubmit_home}/work"
    assert (bfsubmit_home / "work/a").read_bytes() == b"1"


def test_file_that_cannot_be_looked_at_is_not_taken_for_missing(host, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for root, path in ((tmp_path, "loop/exit"), (tmp_path / "loop", "exit")):
        with pytest.raises(OSError, match="symbolic links"):
            host.workspace(str(root)).read([path], 10)


def test_failed_write_names_its_cause_and_the_shell_goes_on(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError) as caught:
        host.workspace(f"{tmp_path}/file/work").write({"big": bytes(3_000_000)})
    assert caught.value.errno == errno.ENOTDIR
    assert host.run(["echo", "next"], timeout=60).stdout == "next\n"


def test_command_gets_its_words_and_input_as_they_are(host):
    odd = "a  'b' \"c\" $HOME `id` \\n ! * }\nü"
    done = host.run(["sh", "-c", 'cat; printf %s "$0" >&2; exit 255', odd], stdin=odd, timeout=60)
    assert (done.status, done.stdout, done.stderr) == (255, odd, odd)


def test_command_gets_only_the_listed_variables_of_a_login(host, bfsubmit_home):
    profile = "echo Hello; read answer; export WANTED='a\nb' UNWANTED=1 PATH=$PATH:/opt/site"
    (bfsubmit_home / ".profile").write_text(profile)
    command = ["sh", "-c", 'echo "$WANTED $UNWANTED ${PATH##*:}"']
    assert host.run(command, keep=["WANTED"], timeout=60).stdout == "a\nb  /opt/site\n"


def test_profile_that_ends_the_login_leaves_the_sessions_variables(host, bfsubmit_home):
    (bfsubmit_home / ".profile").write_text("exec false")
    assert host.run(["printenv", "HOME"], timeout=60).stdout == f"{bfsubmit_home}\n"


def test_profile_that_hangs_is_named(start_shell, bfsubmit_home):
    (bfsubmit_home / ".profile").write_text("sleep 60")
    host = ShellHost("box", Connection("box", lambda _: start_shell(60)), 0.5)
    with pytest.raises(Unavailable, match="box: The account's login profile did not end"):
        host.run(["true"], timeout=60)


def test_missing_program_is_for_the_admin(host):
    with pytest.raises(ConfigError, match="no no-such-program on box, on the PATH"):
        host.run(["no-such-program"], timeout=60)


def test_command_that_a_signal_ends_has_no_result(host):
    with pytest.raises(Unavailable, match="ended by signal 9"):
        host.run(["sh", "-c", "kill -9 $$"], timeout=60)


def test_command_that_hangs_is_ended_on_the_host(host, tmp_path, eventually):
    lock = tmp_path / "lock"
    with pytest.raises(Unavailable, match="gave no answer"):
        host.run(["flock", str(lock), "sleep", "200"], timeout=0.5)
    eventually(lambda: not subprocess.call(["flock", "-n", lock, "true"]))


class Cutting:
    """A stream that breaks where "/unwanted" would be sent."""

    def __init__(self, stream):
        self.recv, self._stream = stream.recv, stream

    def sendall(self, data):
        kept, cut, _ = data.partition(b"/unwanted")
        self._stream.sendall(kept)
        if cut:
            self._stream.recv(100)  # the shell has begun on the request
            self._stream.shutdown(socket.SHUT_RDWR)


def test_request_that_is_cut_short_does_nothing(start_shell, tmp_path):
    (tmp_path / "precious").mkdir()
    shell = start_shell(60, wrap=Cutting)
    workspace = ShellHost("box", Connection("box", lambda _: shell), 60).workspace(str(tmp_path))
    with pytest.raises(Unavailable, match="box: The connection was lost"):
        workspace.delete(["precious/unwanted"])
    shell.process.wait()
    assert (tmp_path / "precious").exists()


def test_upload_that_broke_off_is_removed_by_the_next(start_shell, tmp_path):
    shells = [start_shell(60, wrap=Cutting), start_shell(60)]
    opened = iter(shells)
    host = ShellHost("box", Connection("box", lambda _: next(opened)), 60)
    workspace = host.workspace(str(tmp_path))
    with pytest.raises(Unavailable):
        workspace.put("first", {"large": bytes(100_000), "unwanted": b""})
    shells[0].process.wait()
    assert (tmp_path / "first").exists()
    for name in ("second", "third"):
        workspace.put(name, {"small": b""})
    assert sorted(workspace.names("")) == ["markers", "second", "third"]


def test_host_that_lacks_a_tool_says_which(start_shell, tmp_path):
    with pytest.raises(Unavailable, match="gives no shell: There is no cat on the PATH"):
        start_shell(60, f"PATH={tmp_path} exec {shutil.which('sh')} -s")


def test_host_that_was_slow_to_fail_keeps_nobody_waiting_again(start_shell, eventually):
    attempts, back = [], threading.Event()

    def open_shell(patience):
        attempts.append(threading.current_thread())
        if len(attempts) == 1:
            time.sleep(1)
            raise Unavailable("No answer.")
        back.wait(60)
        return start_shell(patience)

    def works():
        with contextlib.suppress(Unavailable):
            return host.run(["true"], timeout=60)

    host = ShellHost("box", Connection("box", open_shell), 60)
    for _ in range(3):
        with pytest.raises(Unavailable, match="box: No answer"):
            host.run(["true"], timeout=60)
    back.set()
    eventually(works)
    assert [thread is threading.main_thread() for thread in attempts] == [True, False]
