import asyncio
import io
import random
from datetime import UTC, datetime

import pytest
from e2b import (
    AsyncSandbox,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    SandboxException,
    TimeoutException,
)
from envd import new_folder
from harness import DEADLINE, wait_until

BINARY = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def folder(sandbox):
    return new_folder(sandbox)


def names(box, path, **options):
    return [entry.path.removeprefix(f"{path}/") for entry in box.files.list(path, **options)]


def test_text_is_written_with_its_parents_and_replaced(box, folder):
    path = f"{folder}/a/b/nöte.txt"
    info = box.files.write(path, "a longer one")
    assert (info.name, info.type, info.path) == ("nöte.txt", FileType.FILE, path)
    box.files.write(path, "héllo\r\n")
    assert box.files.read(path) == "héllo\r\n"
    assert box.commands.run(f"cat {path}").stdout == "héllo\r\n"
    box.files.write(path, "")
    assert box.files.read(path) == box.files.read(path, gzip=True) == ""


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_bytes_survive_each_way_of_sending_them(box, folder, wrap, options):
    box.files.write(f"{folder}/data", wrap(BINARY), **options)
    assert box.files.read(f"{folder}/data", format="bytes", gzip="gzip" in options) == BINARY


def test_streams(sandbox, folder):
    sandbox.files.write(f"{folder}/data", iter([BINARY, b"", b"end"]))
    with sandbox.files.read(f"{folder}/data", format="stream") as stream:
        assert b"".join(stream) == BINARY + b"end"


async def test_streams_async(sandbox, folder):
    async def chunks():
        yield BINARY
        yield b"end"

    box = await AsyncSandbox.connect(sandbox.sandbox_id)
    await box.files.write(f"{folder}/data", chunks())
    async with await box.files.read(f"{folder}/data", format="stream") as stream:
        assert b"".join([chunk async for chunk in stream]) == BINARY + b"end"


def test_an_upload_that_breaks_off_changes_nothing(sandbox, folder):
    def chunks():
        yield BINARY
        raise OSError("the source failed")

    sandbox.files.write(f"{folder}/data", "as it was")
    with pytest.raises(Exception, match="the source failed"):
        sandbox.files.write(f"{folder}/data", chunks())
    wait_until(lambda: sandbox.commands.run("ls -A", cwd=folder).stdout == "data\n")
    assert sandbox.files.read(f"{folder}/data") == "as it was"


def test_relative_paths_are_in_the_home(box, folder):
    relative = folder.removeprefix("/home/user/")
    assert box.files.write(f"{relative}/x", "x").path == f"{folder}/x"
    assert box.files.read(f"~/{relative}/../{relative}/x") == "x"
    assert folder in [entry.path for entry in box.files.list(".")]


@pytest.mark.parametrize("name", ['a "b"', "a\\b", "a%22b", "a\nb", "a+b c&d=e#?", "$(x)'", "-rf"])
def test_odd_names_stay_as_they_are(box, folder, name):
    box.files.write(f"{folder}/{name}", name)
    assert names(box, folder) == [name]
    assert box.files.read(f"{folder}/{name}") == name


def test_many_files_at_once(box, folder):
    files = {f"{folder}/a/one": "1", f"{folder}/b/twö; 100%": "2"}
    written = box.files.write_files([{"path": path, "data": data} for path, data in files.items()])
    assert {info.path: box.files.read(info.path) for info in written} == files


def test_a_batch_says_where_it_stopped_and_never_guesses_a_name(box, folder):
    batch = [{"path": f"{folder}/{name}", "data": "x"} for name in ("first", 'a"b', "last")]
    with pytest.raises(InvalidArgumentException, match=r"by itself.*after writing 1 of its files"):
        box.files.write_files(batch)
    assert names(box, folder) == ["first"]


def test_list_by_depth(box, folder):
    box.commands.run("mkdir -p b/c; touch a .hidden b/c/d; ln -s b link", cwd=folder)
    assert names(box, folder) == [".hidden", "a", "b", "link"]
    assert names(box, folder, depth=2) == [".hidden", "a", "b", "b/c", "link"]
    assert names(box, folder, depth=99) == [".hidden", "a", "b", "b/c", "b/c/d", "link"]
    assert names(box, f"{folder}/link") == ["c"]
    box.files.remove(f"{folder}/b/c/d")
    assert names(box, f"{folder}/b/c") == []


def test_info(box, folder):
    script = "printf 12345 >f; chmod 640 f; touch -d @1700000000.123456 f; ln -s f to; ln -s no bad"
    box.commands.run(script, cwd=folder)
    bad, file, link = box.files.list(folder)
    assert file == box.files.get_info(f"{folder}/f")
    assert (file.name, file.type, file.size) == ("f", FileType.FILE, 5)
    assert (file.mode, file.permissions) == (0o640, "-rw-r-----")
    assert (file.owner, file.group, file.symlink_target) == ("sandbox_user", "sandbox_user", None)
    assert file.modified_time == datetime.fromtimestamp(1700000000.123456, UTC)
    assert (link.type, link.symlink_target) == (FileType.SYMLINK, f"{folder}/f")
    assert link.symlink_target_type == FileType.FILE
    assert (bad.type, bad.symlink_target, bad.symlink_target_type) == (FileType.SYMLINK, "no", None)
    directory = box.files.get_info(folder)
    assert (directory.type, directory.permissions) == (FileType.DIR, "drwxr-xr-x")


def test_make_move_and_remove(box, folder):
    assert box.files.make_dir(f"{folder}/a/b") is True
    assert box.files.make_dir(f"{folder}/a/b") is False
    box.files.write(f"{folder}/a/b/file", "kept")
    assert not box.files.exists(f"{folder}/a/b/file/below")

    moved = box.files.rename(f"{folder}/a", f"{folder}/new/place")
    assert (moved.name, moved.type, moved.path) == ("place", FileType.DIR, f"{folder}/new/place")
    other_volume = folder.replace("/home/user", "/workspace")
    box.files.rename(moved.path, other_volume)
    assert names(box, folder, depth=9) == ["new"]
    assert box.files.read(f"{other_volume}/b/file") == "kept"

    assert box.files.exists(other_volume)
    box.files.remove(other_volume)
    assert not box.files.exists(other_volume)
    box.files.remove(other_volume)


def test_what_is_missing_is_not_found(box):
    for call in (box.files.read, box.files.list, box.files.get_info):
        with pytest.raises(FileNotFoundException, match="/home/user/missing"):
            call("missing")
    with pytest.raises(FileNotFoundException, match="/home/user/missing"):
        box.files.rename("missing", "other")


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("read", ["/tmp"], InvalidArgumentException, "is a directory"),
        ("read", ["/dev/zero"], InvalidArgumentException, "not a regular file"),
        ("read", ["/etc/shadow"], SandboxException, "permission denied"),
        ("read", [""], InvalidArgumentException, "path is empty"),
        ("read", ["a\0b"], InvalidArgumentException, "NUL"),
        ("write", ["/tmp", "x"], InvalidArgumentException, "is a directory"),
        ("write", ["/etc/new", BINARY * 8], SandboxException, "/etc/new: read-only"),
        ("write", ["x" * 5000, "x"], InvalidArgumentException, "under 4096 bytes"),
        ("list", ["/etc/passwd"], InvalidArgumentException, "not a directory"),
        ("make_dir", ["/etc/passwd"], InvalidArgumentException, "not a directory"),
        ("make_dir", ["/new"], SandboxException, "/new: read-only"),
        ("rename", ["/tmp", ""], InvalidArgumentException, "path is empty"),
        ("remove", [""], InvalidArgumentException, "path is empty"),
        ("remove", ["~"], SandboxException, "part of the sandbox"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_path_is_refused(box, method, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(box.files, method)(*arguments)


def test_root_and_metadata_are_refused_and_nothing_changes(box, folder):
    files, path = box.files, f"{folder}/file"
    files.write(path, "as it was")
    for call, *more in (
        (files.read,),
        (files.write, BINARY),
        (files.list,),
        (files.exists,),
        (files.get_info,),
        (files.make_dir,),
        (files.rename, f"{folder}/other"),
        (files.remove,),
    ):
        with pytest.raises(InvalidArgumentException, match='cannot act as "root"'):
            call(path, *more, user="root")
    with pytest.raises(InvalidArgumentException, match="keeps no metadata"):
        files.write(path, "new", metadata={"a": "b"})
    assert files.read(path, user="user") == "as it was"


CHANGES = "echo x >f; chmod 600 f; mv f g; rm g; mkdir -p d/e; touch d/e/deep; mkdir end"
SHALLOW = [
    ("create", "f"),
    ("write", "f"),
    ("chmod", "f"),
    ("rename", "f"),
    ("create", "g"),
    ("remove", "g"),
    ("create", "d"),
    ("create", "end"),
]


def brief(events):
    return [(event.type.value, event.name) for event in events]


def poll_until_end(watcher):
    events = []
    wait_until(lambda: events.extend(watcher.get_new_events()) or SHALLOW[-1] in brief(events))
    return events


def test_a_polled_watcher(sandbox, folder):
    shallow = sandbox.files.watch_dir(folder)
    deep = sandbox.files.watch_dir(folder, recursive=True, include_entry=True)
    assert shallow.get_new_events() == []
    sandbox.commands.run(CHANGES, cwd=folder)
    assert brief(poll_until_end(shallow)) == SHALLOW
    created = {e.name: e.entry for e in poll_until_end(deep) if e.type.value == "create"}
    assert created["d/e/deep"].path == f"{folder}/d/e/deep"
    assert created["end"].type == FileType.DIR
    shallow.stop()
    deep.stop()
    with pytest.raises(SandboxException, match="no such watcher"):
        deep.stop()


def test_a_watcher_that_missed_changes_says_so(sandbox):
    folder = f"/tmp/{new_folder(sandbox).split('/')[-1]}"
    sandbox.files.make_dir(folder)
    watcher = sandbox.files.watch_dir(folder)
    sandbox.commands.run("seq -f %0200.0f 20000 | xargs touch", cwd=folder)
    with pytest.raises(SandboxException, match="some were lost"):
        wait_until(lambda: watcher.get_new_events() and False)
    watcher.stop()
    sandbox.files.remove(folder)


async def test_a_streamed_watcher_lasts_until_its_folder_goes(sandbox, folder):
    box, events, exits = await AsyncSandbox.connect(sandbox.sandbox_id), [], asyncio.Queue()
    await box.files.watch_dir(folder, events.append, on_exit=exits.put_nowait, timeout=0)
    await box.commands.run(f"{CHANGES}; rm -r {folder}", cwd=folder)
    assert folder in str(await asyncio.wait_for(exits.get(), DEADLINE))
    assert brief(events)[: len(SHALLOW)] == SHALLOW


async def test_a_streamed_watcher_ends_when_stopped_or_out_of_time(sandbox, folder):
    box, exits = await AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Queue()
    for _ in range(70):  # more than may run at once
        watcher = await box.files.watch_dir(folder, print, timeout=0)
        await watcher.stop()
    try:
        await box.files.watch_dir(folder, print, on_exit=exits.put_nowait, timeout=0.2)
    except TimeoutException as before_it_began:
        exits.put_nowait(before_it_began)
    assert isinstance(await asyncio.wait_for(exits.get(), DEADLINE), TimeoutException)


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("missing", {}, FileNotFoundException, "/home/user/missing"),
        ("/etc/passwd", {}, InvalidArgumentException, "not a directory"),
        ("/tmp", {"user": "root"}, InvalidArgumentException, 'cannot act as "root"'),
    ],
)
async def test_a_bad_watcher_is_refused(sandbox, path, options, error, message):
    with pytest.raises(error, match=message):
        sandbox.files.watch_dir(path, **options)
    box = await AsyncSandbox.connect(sandbox.sandbox_id)
    with pytest.raises(error, match=message):
        await box.files.watch_dir(path, print, **options)


def test_from_javascript(node_test):
    node_test("files.test.js")
