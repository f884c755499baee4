"""Replacing a file keeps who may use it, and two updates at once both take effect."""

import errno
import os
import stat
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from nearkin.files.atomic import replacing
from nearkin.files.locking import locked

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
as_root = pytest.mark.skipif(
    sys.platform == "win32" or os.geteuid() != 0, reason="only root can act as other users"
)

ANN, BOB, TEAM = 61001, 61002, 61100
ACL = "system.posix_acl_access"

PRELUDE = """
import os, sys
import encodings.ascii
from pathlib import Path
from nearkin.files.atomic import replacing
from nearkin.files.locking import locked

path, ids = Path(sys.argv[1]), [int(each) for each in sys.argv[2:]]
if ids:
    with locked(path.with_name(f"imports-{os.getpid()}")):  # while Python's files can be read
        pass
    os.setgroups(ids[1:]), os.setgid(ids[0]), os.setuid(ids[0])
os.umask(0o077)
"""
WRITE = """
with replacing(path) as file:
    file.write(b"new")
"""
COUNT = """
print("ready", flush=True)
sys.stdin.readline()
for _ in range(150):
    with locked(path):
        count = int(path.read_bytes())
        with replacing(path) as file:
            file.write(b"%d" % (count + 1))
"""
HOLD = """
with locked(path):
    print("held", flush=True)
    sys.stdin.readline()
"""


@pytest.fixture
def start():
    """Run a script on a path in a new process, as the user and in the groups given, if any."""
    with ExitStack() as stack:

        def started(script, path, *ids):
            command = [sys.executable, "-c", PRELUDE + script, str(path), *map(str, ids)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield started


@pytest.fixture
def path():
    """A file that holds 0, in a folder that every user can reach and write in."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        (file := Path(folder, "model")).write_text("0")
        yield file


def access(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


def give(path, owner, group, mode):
    os.chown(path, owner, group)
    path.chmod(mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_the_draft_is_never_more_open_than_the_old_file(path, monkeypatch, mode):
    path.chmod(mode)
    real_open, at_creation = os.open, []

    def watched(*args, **options):
        descriptor = real_open(*args, **options)
        at_creation.append(os.fstat(descriptor).st_mode & 0o077)
        return descriptor

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", watched)
        with replacing(path) as file:
            assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert (at_creation, access(path)[2]) == ([0], mode)


def test_a_new_file_gets_the_usual_mode(path):
    with replacing(path.with_name("new")):
        pass
    assert access(path.with_name("new")) == access(path)


@as_root
@pytest.mark.parametrize(
    ("writer", "mode", "expected"),
    [
        ((), 0o640, (ANN, TEAM, 0o640)),
        ((BOB, TEAM), 0o660, (BOB, TEAM, 0o660)),
        ((ANN,), 0o640, (ANN, ANN, 0o600)),
        ((ANN,), 0o604, (ANN, ANN, 0o600)),
        ((BOB,), 0o664, (BOB, BOB, 0o644)),
    ],
)
def test_owner_and_group_are_kept_or_else_nobody_gains_access(path, start, writer, mode, expected):
    give(path, ANN, TEAM, mode)
    assert start(WRITE, path, *writer).wait() == 0
    assert (path.read_text(), access(path)) == ("new", expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access control lists")
def test_an_access_control_list_is_kept_and_none_is_inherited(path):
    # Tag, permissions and id for the owner, Bob, the group, the mask and others.
    entries = (1, 6, -1), (2, 4, BOB), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    bob_reads = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    try:
        os.setxattr(path, ACL, bob_reads)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        pytest.skip("this file system has no access control lists")
    with replacing(path):
        pass
    assert os.getxattr(path, ACL) == bob_reads

    os.removexattr(path, ACL)
    os.setxattr(path.parent, "system.posix_acl_default", bob_reads)
    with replacing(path):
        pass
    assert ACL not in os.listxattr(path)


@pytest.mark.parametrize(
    "users", [((), ()), pytest.param(((ANN, TEAM), (BOB, TEAM)), marks=as_root)]
)
def test_updates_from_two_processes_all_take_effect_even_through_a_link(path, start, users):
    if users[0]:
        give(path, ANN, TEAM, 0o660)
    (link := path.with_name("link")).symlink_to(path)
    processes = [start(COUNT, path, *users[0]), start(COUNT, link, *users[1])]
    assert [each.stdout.readline() for each in processes] == ["ready\n"] * 2
    for each in processes:
        each.stdin.close()
    assert [each.wait() for each in processes] == [0, 0]
    assert (path.read_text(), sorted(os.listdir(path.parent))) == ("300", ["link", "model"])


@pytest.mark.parametrize("users", [((), ()), pytest.param(((ANN,), (BOB,)), marks=as_root)])
def test_a_kill_releases_the_lock_and_the_next_update_tidies_up(path, start, users):
    holder = start(HOLD, path, *users[0])
    assert holder.stdout.readline() == "held\n"
    holder.kill()
    assert start(HOLD, path, *users[1]).communicate("\n")[0] == "held\n"
    assert os.listdir(path.parent) == ["model"]


def test_an_error_releases_the_lock_and_other_files_have_their_own(path):
    with pytest.raises(KeyError), locked(path):
        raise KeyError
    with locked(path), locked(path.with_name("other")):
        pass
    assert os.listdir(path.parent) == ["model"]


def test_a_missing_folder_is_named_and_not_made(path):
    with pytest.raises(FileNotFoundError, match="folder does not"), locked(path.parent / "a/b"):
        pass
    assert os.listdir(path.parent) == ["model"]
