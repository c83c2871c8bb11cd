"""Judges what Landlock cannot: where a socket leads, changes to a file's mode or times, signals.

Landlock knows ports but no addresses, so it could not tell the proxy from the internet, nor a
test's server from the user's database. The arguments are read from the caller's memory, which a
second thread could change before the kernel reads them too. The contents of files never depend
on these checks.
"""

import errno
import ipaddress
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from pytest_youbencha.sandbox.backends.host_view import Rule
from pytest_youbencha.sandbox.backends.landlock import seccomp, shared_tmp
from pytest_youbencha.sandbox.backends.landlock.seccomp import Call
from pytest_youbencha.sandbox.backends.unmounted import Confinement
from pytest_youbencha.sandbox.network.egress import DeniedError, EgressRecord
from pytest_youbencha.sandbox.network.hosts import Address
from pytest_youbencha.sandbox.supervisor import group_of, parents

_BY_NAME = ("chmod", "chown", "utime", "utimes", "truncate", "setxattr", "removexattr")
_CHANGES_A_FILE = {
    **dict.fromkeys((*_BY_NAME, "lchown", "lsetxattr", "lremovexattr"), (None, 0)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), (0, None)),
    **dict.fromkeys(("fchmodat", "fchownat", "futimesat", "utimensat"), (0, 1)),
}
"""The positions of each call's descriptor and name."""
_POSITION_OF_FLAGS = {"fchownat": 4, "utimensat": 3}
_AT_SYMLINK_NOFOLLOW = 0x100
_USES_A_SOCKET = ("bind", "listen", "connect", "sendto", "sendmsg", "sendmmsg")
CALLS = [*_CHANGES_A_FILE, *_USES_A_SOCKET, *shared_tmp.CALLS]

_LONGEST_ADDRESS = 128
_MESSAGE_HEADER_SIZE = 64
_MOST_MESSAGES = 1024
_LISTENING = "0A"


class Gatekeeper:
    """Answers for one command and all that it starts."""

    def __init__(
        self,
        allowed: Confinement,
        tmp: shared_tmp.SharedTmp,
        own_sockets: set[int],
        record: EgressRecord,
    ) -> None:
        """`own_sockets` are inodes, and shared by the commands of one sandbox."""
        self._allowed = allowed
        self._tmp = tmp
        self._own_sockets = own_sockets
        self._record = record
        writable = [path for path, rule in allowed.view.rules.items() if rule == Rule.WRITABLE]
        self._writable = tuple(f"{path}/" for path in (*writable, "/dev/shm", "/dev/pts"))
        self._supervisor = 0

    def serve(self, channel: socket.socket) -> None:
        """Take the filter's descriptor from the command, and answer until its last process ends."""
        with channel:
            message, listeners, _, _ = socket.recv_fds(channel, 32, 1)
        for listener in listeners:
            self._supervisor = int(message)
            try:
                for call in seccomp.calls(listener):
                    self._answer(call)
            finally:
                os.close(listener)

    def _answer(self, call: Call) -> None:
        try:
            if call.name in shared_tmp.CALLS:
                self._tmp.answer(call)
                return
            if call.name in _CHANGES_A_FILE:
                self._check_file(call)
            elif call.name in _USES_A_SOCKET:
                self._check_socket(call)
            else:
                self._check_signal(call)
        except OSError as error:
            is_closed = error.errno == errno.ENOENT and "/fd/" in str(error.filename)
            call.finish(errno.EBADF if is_closed else error.errno or errno.EPERM)
        except (ValueError, OverflowError, struct.error):
            call.finish(errno.EINVAL)
        else:
            call.go_on()

    def _is_writable(self, path: str) -> bool:
        return f"{path}/".startswith(self._writable) or self._tmp.owns(path)

    def _check_file(self, call: Call) -> None:
        follow = not call.name.startswith("l")
        if call.name in _POSITION_OF_FLAGS:
            follow = not call.integer(_POSITION_OF_FLAGS[call.name]) & _AT_SYMLINK_NOFOLLOW
        path = call.path(*_CHANGES_A_FILE[call.name], follow=follow)
        # What has no path is a pipe or the like, or gets its error from the kernel.
        if not self._is_writable(path) and os.path.lexists(path):
            raise _refusal(errno.EACCES)

    def _check_signal(self, call: Call) -> None:
        target, parent_of = call.integer(0), parents()
        own = [pid for pid, parent in parent_of.items() if parent == self._supervisor]
        for ancestor in own:
            own += [pid for pid, parent in parent_of.items() if parent == ancestor]
        if target != 0 and target not in own and -target not in map(group_of, own):
            raise _refusal(errno.EPERM if target in parent_of else errno.ESRCH)

    def _check_socket(self, call: Call) -> None:
        descriptor = f"/proc/{call.pid}/fd/{call.integer(0)}"
        self._own_sockets.add(os.stat(descriptor).st_ino)
        for address in _addresses(call):
            family = int.from_bytes(address[:2], "little")
            if family == socket.AF_UNIX:
                self._check_unix_address(call, address[2:])
            elif call.name != "bind":
                protocol = os.getxattr(descriptor, "system.sockprotoname").rstrip(b"\0").decode()
                # Connecting to no family undoes a connection. Sending takes it for IPv4.
                if protocol != "NETLINK" and (family or call.name != "connect"):
                    self._check_ip_address(protocol.removesuffix("v6"), family, address)

    def _check_unix_address(self, call: Call, name: bytes) -> None:
        if name.startswith(b"\0") or not name:
            if call.name != "bind" and self._own_sockets.isdisjoint(_abstract_sockets(name)):
                raise _refusal(errno.ECONNREFUSED)
            return
        path = call.resolve(os.fsdecode(name.partition(b"\0")[0]), follow=True)
        if self._is_writable(path) or (call.name == "bind" and self._tmp.adopt(path)):
            return
        raise _refusal(errno.EACCES if os.path.lexists(path) else errno.ENOENT)

    def _check_ip_address(self, protocol: str, family: int, raw: bytes) -> None:
        address = _ip_address(raw[8:24] if family == socket.AF_INET6 else raw[4:8])
        port = int.from_bytes(raw[2:4], "big")
        if address.is_unspecified:
            address = ipaddress.ip_address("::1" if address.version == 6 else "127.0.0.1")
        if not address.is_loopback or protocol not in ("TCP", "MPTCP", "UDP"):
            raise _refusal(errno.ENETUNREACH)
        is_tcp = protocol != "UDP"
        if is_tcp and (str(address), port) == ("127.0.0.1", self._allowed.proxy_port):
            return
        servers = set(_servers("tcp" if is_tcp else "udp", address, port))
        # With no server, a firewall's rule may still lead to one, as Docker's do.
        if servers <= self._own_sockets and (servers or not is_tcp):
            return
        try:
            self._allowed.policy.require(str(address), port)
        except DeniedError as error:
            if servers and is_tcp:
                self._record.note_denial(str(address), port, str(error))
            raise _refusal(errno.ECONNREFUSED) from None


def _refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _addresses(call: Call) -> Iterator[bytes]:
    """Yield the socket addresses that a call names."""
    arguments = call.arguments
    places = []
    if call.name in ("bind", "connect"):
        places.append((arguments[1], call.integer(2)))
    elif call.name == "sendto":
        places.append((arguments[4], call.integer(5)))
    elif call.name != "listen":
        messages = call.integer(2) % (1 << 32) if call.name == "sendmmsg" else 1
        for number in range(min(messages, _MOST_MESSAGES)):
            header = call.read(arguments[1] + number * _MESSAGE_HEADER_SIZE, 12)
            places.append(struct.unpack("QI", header))
    for pointer, size in places:
        if pointer and size > 0:
            yield call.read(pointer, min(size, _LONGEST_ADDRESS))


def _ip_address(packed: bytes) -> Address:
    address = ipaddress.ip_address(packed)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _servers(table: str, address: Address, port: int) -> Iterator[int]:
    """Yield the inodes of the sockets that would take a connection or datagram to `address`."""
    for file in (Path("/proc/net", table), Path("/proc/net", f"{table}6")):
        if not file.exists():
            continue
        for line in file.read_text().splitlines()[1:]:
            _, local, _, state, *rest = line.split()
            words, _, bound_port = local.partition(":")
            if int(bound_port, 16) != port or (table == "tcp" and state != _LISTENING):
                continue
            # The kernel prints an address as 32-bit numbers, in the machine's byte order.
            numbers = [int(words[at : at + 8], 16) for at in range(0, len(words), 8)]
            bound = _ip_address(struct.pack(f"{len(numbers)}I", *numbers))
            if bound == address or (bound.is_unspecified and bound.version >= address.version):
                yield int(rest[5])


def _abstract_sockets(name: bytes) -> Iterator[int]:
    """Yield the inodes of the sockets that have a name in no file system."""
    for line in Path("/proc/net/unix").read_bytes().split(b"\n")[1:]:
        fields = line.split(None, 7)
        if fields[7:] == [name.replace(b"\0", b"@")]:
            yield int(fields[6])
