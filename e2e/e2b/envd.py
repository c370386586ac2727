"""What the tests of commands and files share."""

import secrets


def new_folder(sandbox):
    path = f"/home/user/{secrets.token_hex(4)}"
    assert sandbox.files.make_dir(path)
    return path


def until_exists(path):
    """Shell code that holds a command back."""
    return f"until [ -e {path} ]; do sleep 0.01; done"


def is_alive(sandbox, pattern):
    """Whether any process has this in its command line."""
    return pattern in sandbox.commands.run("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").stdout
