"""Reads a running program's output, from a pipe or a pseudo-terminal."""

import fcntl
import os
import select
import struct
import termios


def read_until(descriptor, end=None):
    """Reads until `end` was seen, or to the stream's end. Fails, rather than hangs, if nothing comes."""
    data = b""
    while end is None or end not in data:
        assert select.select([descriptor], [], [], 120)[0], f"no more output after {data!r}"
        try:
            piece = os.read(descriptor, 65536)
        except OSError:  # how a terminal says that its last writer left
            break
        if not piece:
            break
        data += piece
    return data


def on_terminal(cli, *words, streams=("stdout", "stderr"), columns=80, env=None):
    """Runs the program with `streams` on a terminal. Returns its status and what the terminal got."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with cli.start(*words, env=env, **dict.fromkeys(streams, theirs)) as process:
        os.close(theirs)
        shown = read_until(ours)
        os.close(ours)
        process.communicate()
    return process.returncode, shown.decode().replace("\r\n", "\n")
