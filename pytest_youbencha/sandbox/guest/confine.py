"""Confines this process, and then becomes a command. The argument is the request's descriptor.

It starts with none of the command's variables, which could make it load the tree's code.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import struct
import sys
import threading
import warnings  # noqa: F401 - os.execvpe imports it late, when it may be out of reach
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 3, 1 << 5

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_abi() -> int:
    """Return the kernel's version of Landlock, or raise OSError if it is not there."""
    return _call("Landlock", _libc.syscall, _CREATE_RULESET, 0, 0, 1)


def _call(name: str, function: Any, *arguments: int | bytes) -> int:
    result: int = function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _apply_landlock(rights: int, scopes: int, grants: list[tuple[str, int]]) -> None:
    attributes = struct.pack("QQQ", rights, 0, scopes)
    ruleset = _call("Landlock", _libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    for path, granted in grants:
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            continue
        rule = struct.pack("=Qi", granted, fd)
        _call(path, _libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(fd)
    _call("Landlock", _libc.syscall, _RESTRICT_SELF, ruleset, 0)


def _apply_filter(syscall: int, program: bytes, channel: socket.socket) -> None:
    """Install the seccomp filter, and send the harness its descriptor and the supervisor's pid."""
    listener: list[int] = []
    installed = threading.Event()

    def send() -> None:
        installed.wait()
        socket.send_fds(channel, [b"%d" % os.getppid()], listener)

    # The filter would hold up this very message, but does not apply to an earlier thread.
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV
    listener.append(_call("seccomp", _libc.syscall, syscall, _SET_MODE_FILTER, flags, header))
    installed.set()
    sender.join()
    os.close(listener[0])


def _confine(settings: dict[str, Any]) -> None:
    _call("no_new_privs", _libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _apply_landlock(settings["rights"], settings["scopes"], settings["grants"])
    # Root keeps its user id and no capability. With no_new_privs, none comes back.
    _call("capset", _libc.capset, struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    with socket.socket(fileno=settings["channel"]) as channel:
        _apply_filter(settings["seccomp"], bytes.fromhex(settings["filter"]), channel)


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        request = json.load(file)
    argv = request["argv"]
    try:
        if request["landlock"]:
            _confine(request["landlock"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(argv[0], argv, request["env"])
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        print(f"cannot start {argv[0]}: {cause}", file=sys.stderr, flush=True)
        os._exit(127)


if __name__ == "__main__":
    main()
