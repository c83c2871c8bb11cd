"""A seccomp filter for the system calls that Landlock does not judge, and the calls it holds up."""

import errno
import fcntl
import os
import platform
import re
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_X86_64 = """
    open=2 socket=41 connect=42 sendto=44 sendmsg=46 bind=49 listen=50 kill=62 truncate=76
    rename=82 mkdir=83 rmdir=84 creat=85 unlink=87 chmod=90 fchmod=91 chown=92 fchown=93 lchown=94
    utime=132 prctl=157 setxattr=188 lsetxattr=189 fsetxattr=190 removexattr=197 lremovexattr=198
    fremovexattr=199 utimes=235 add_key=248 request_key=249 keyctl=250 openat=257 mkdirat=258
    fchownat=260 futimesat=261 unlinkat=263 renameat=264 fchmodat=268 utimensat=280 sendmmsg=307
    renameat2=316 seccomp=317
"""
_AARCH64 = """
    setxattr=5 lsetxattr=6 fsetxattr=7 removexattr=14 lremovexattr=15 fremovexattr=16 mkdirat=34
    unlinkat=35 renameat=38 truncate=45 fchmod=52 fchmodat=53 fchownat=54 fchown=55 openat=56
    utimensat=88 kill=129 prctl=167 socket=198 bind=200 listen=201 connect=203 sendto=206
    sendmsg=211 add_key=217 request_key=218 keyctl=219 sendmmsg=269 renameat2=276 seccomp=277
"""
_EVERYWHERE = "io_uring_setup=425 fchmodat2=452 setxattrat=463 removexattrat=466 file_setattr=469"
_ARCHITECTURES = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}

IS_SUPPORTED = platform.machine() in _ARCHITECTURES
_ARCHITECTURE, _TABLE = _ARCHITECTURES.get(platform.machine(), (0, ""))
NUMBERS = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", f"{_TABLE} {_EVERYWHERE}")}
_NAMES = {number: name for name, number in NUMBERS.items()}

# Programs do without these, as on an older kernel. The keyring may hold the user's secrets.
_ABSENT = """
    io_uring_setup fchmodat2 setxattrat removexattrat file_setattr add_key request_key keyctl
"""
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_X32_CALLS = 0x40000000
_PR_SET_DUMPABLE = 4
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)
"""The last is netlink, which lists the network's interfaces."""

_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE, _ADD_FD_AND_SEND = 1, 2
_REQUEST = struct.Struct("QIIiIQ6Q")
_AT_FDCWD = -100
_LONGEST_PATH = 4096


def program(asked_about: list[str]) -> bytes:
    """Return a filter that holds up the named calls until the harness has answered."""
    absent = _step(_RETURN, _FAIL | errno.ENOSYS)
    allow, ask = _step(_RETURN, _ALLOW), _step(_RETURN, _ASK)
    rules = {name: [ask] for name in asked_about} | {name: [absent] for name in _ABSENT.split()}
    for name, flags in (("open", 1), ("openat", 2)):
        rules[name] = [_argument(flags), _step(_IF_ANY_BIT, os.O_CREAT, 0, 1), ask, allow]
    # The last argument is the length of the address, and a plain `send` has none.
    rules["sendto"] = [_argument(5), _step(_IF_EQUAL, 0, 0, 1), allow, ask]
    # The harness could not look into a process that is not dumpable, so that call does nothing.
    succeed = _step(_RETURN, _FAIL)
    rules["prctl"] = [_argument(0), _step(_IF_EQUAL, _PR_SET_DUMPABLE, 0, 1), succeed, allow]
    rules["socket"] = [_argument(0)]
    for family in _FAMILIES:
        rules["socket"] += [_step(_IF_EQUAL, family, 0, 1), allow]
    rules["socket"].append(_step(_RETURN, _FAIL | errno.EAFNOSUPPORT))
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, _ARCHITECTURE, 1, 0), absent]
    steps += [_step(_LOAD, 0), _step(_IF_AT_LEAST, _X32_CALLS, 0, 1), absent]
    for name, rule in rules.items():
        if name in NUMBERS:
            steps += [_step(_IF_EQUAL, NUMBERS[name], 0, len(rule)), *rule]
    return b"".join([*steps, allow])


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _argument(position: int) -> bytes:
    """Load the lower half of an argument."""
    return _step(_LOAD, 16 + 8 * position)


@dataclass(frozen=True)
class Call:
    """A system call that waits for its answer."""

    listener: int
    id: int
    pid: int
    name: str
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        """Return an argument that is a C `int`."""
        return (self.arguments[position] + (1 << 31)) % (1 << 32) - (1 << 31)

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def path(self, folder: int | None, name: int | None, *, follow: bool) -> str:
        """Return the real path that the arguments at these positions name together."""
        text = b""
        if name is not None and self.arguments[name]:
            text = self.read(self.arguments[name], _LONGEST_PATH).partition(b"\0")[0]
        fd = _AT_FDCWD if folder is None else self.integer(folder)
        return self.resolve(os.fsdecode(text), fd, follow=follow)

    def resolve(self, path: str, fd: int = _AT_FDCWD, *, follow: bool) -> str:
        own = f"/proc/{self.pid}"
        path = re.sub(r"^(/proc/(thread-)?self(?=/)|/dev(?=/fd/))", own, path)
        if not path.startswith("/"):
            start = os.readlink(f"{own}/cwd" if fd == _AT_FDCWD else f"{own}/fd/{fd}")
            if not path:
                return start
            path = os.path.join(start, path)
        parent, last = os.path.split(path.rstrip("/"))
        if follow or last in ("", ".", "..") or (path.endswith("/") and os.path.islink(path[:-1])):
            return os.path.realpath(path)
        return os.path.join(os.path.realpath(parent), last)

    def go_on(self) -> None:
        """Let the kernel carry the call out, under Landlock's rules."""
        self._answer(_SEND, struct.pack("QqiI", self.id, 0, 0, _CONTINUE))

    def finish(self, error: int = 0) -> None:
        """End the call without the kernel carrying it out."""
        self._answer(_SEND, struct.pack("QqiI", self.id, 0, -error, 0))

    def finish_with(self, fd: int, flags: int) -> None:
        """End the call with a copy of one of our descriptors as its result."""
        answer = struct.pack("QIIII", self.id, _ADD_FD_AND_SEND, fd, 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADD_FD, answer)

    def _answer(self, request: int, answer: bytes) -> None:
        # The process may have been killed meanwhile.
        with suppress(FileNotFoundError):
            fcntl.ioctl(self.listener, request, answer)


def calls(listener: int) -> Iterator[Call]:
    """Yield the calls that a filter holds up, until its last process has ended."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while poll.poll()[0][1] & select.POLLIN:
        request = bytearray(_REQUEST.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, request)
        except (FileNotFoundError, InterruptedError):
            continue
        identifier, pid, _, number, _, _, *arguments = _REQUEST.unpack(request)
        yield Call(listener, identifier, pid, _NAMES[number], tuple(arguments))
