"""Where shims post their shared files, which then outlast the process.

See agent/shims/log/shared_file.h.
"""

import os
import socket
import struct
from contextlib import suppress

from cardprof.agent.processes.process import Process
from cardprof.agent.system_calls import seals
from cardprof.common.side_band import Mapped

_MOST_HELD = 256
_BACKLOG = 4096
_CREDENTIALS = struct.Struct("iII")


class Mailbox:
    """A session's socket, which receives the shims' files.

    Anyone may post. A file counts only once Linux reports that its sender has mapped it.
    """

    def __init__(self) -> None:
        self.name = f"cardprof-{os.urandom(8).hex()}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._socket.bind(f"\0{self.name}")
        self._socket.listen(_BACKLOG)
        self._unread: dict[socket.socket, int] = {}  # With the sender's pid, oldest first.

    def open(self, process: Process, mapped: Mapped) -> int:
        """Returns a descriptor of the mapped file, for reading and writing."""
        for link in [link for link, pid in self._unread.items() if pid == process.pid]:
            if (file := self._take(link, mapped.inode)) is not None:
                return file
        with suppress(OSError):
            for _ in range(_BACKLOG):
                link = self._socket.accept()[0]
                link.setblocking(False)
                sender = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                pid = self._unread[link] = _CREDENTIALS.unpack(sender)[0]
                if len(self._unread) > _MOST_HELD:
                    self._discard(next(iter(self._unread)))
                if pid == process.pid and (file := self._take(link, mapped.inode)) is not None:
                    return file
        return process.open_mapped(mapped, os.O_RDWR)

    def _take(self, link: socket.socket, inode: int) -> int | None:
        """Returns the file that was posted over `link`, if it has this inode.

        It only peeks, because the message may be about the process's other file.
        """
        try:
            _, control, _, _ = link.recvmsg(
                1, socket.CMSG_LEN(4), socket.MSG_PEEK | socket.MSG_CMSG_CLOEXEC
            )
        except OSError:
            return None
        for _, kind, data in control:
            if kind == socket.SCM_RIGHTS and len(data) == 4:
                (file,) = struct.unpack("i", data)
                with suppress(OSError):
                    seals(file)  # Only memory, whose reads cannot block.
                    if os.fstat(file).st_ino == inode:
                        self._discard(link)
                        return int(file)
                os.close(file)
        return None

    def _discard(self, link: socket.socket) -> None:
        del self._unread[link]
        link.close()

    def close(self) -> None:
        for link in list(self._unread):
            self._discard(link)
        self._socket.close()
