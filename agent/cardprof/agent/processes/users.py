"""Using a profiled program's rights instead of the agent's."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cardprof.agent import system_calls
from cardprof.common.errors import CardprofError

_SETGID_AND_SETUID = 1 << 6 | 1 << 7


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()

    @classmethod
    def current(cls) -> "User":
        return cls(os.geteuid(), os.getegid(), tuple(os.getgroups()))

    @classmethod
    def named(cls, name: str) -> "User":
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            raise CardprofError(f"run_as names the user {name!r}, who does not exist") from None
        return cls(entry.pw_uid, entry.pw_gid, tuple(os.getgrouplist(name, entry.pw_gid)))


NOBODY = User(65534, 65534)


@contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Limits this thread, within the block, to the files that `user` can open."""
    held = system_calls.thread_capabilities()
    if not held[0] or user.uid == os.geteuid() == 0:
        yield
        return
    agent_user = User.current()
    can_change = held[0] & _SETGID_AND_SETUID == _SETGID_AND_SETUID
    if can_change:
        system_calls.set_thread_file_identity(*user)
    system_calls.set_thread_capabilities([0, *held[1:3], 0, *held[4:]])
    try:
        yield
    finally:
        system_calls.set_thread_capabilities(held)
        if can_change:
            system_calls.set_thread_file_identity(*agent_user)
            # Leaving root's identity makes Linux clear the capabilities over files.
            system_calls.set_thread_capabilities(held)


@contextmanager
def signalling_as(user: User) -> Iterator[None]:
    """Lets a descriptor that gets its owner within the block send signals to `user`'s programs.

    Linux delivers them only if root or that user set the owner; CAP_KILL does not count. The real
    user stays the agent's, so those programs cannot signal the agent meanwhile.
    """
    agent_uid = os.geteuid()
    if agent_uid in (0, user.uid):
        yield
        return
    system_calls.set_thread_effective_user(user.uid)
    try:
        yield
    finally:
        system_calls.set_thread_effective_user(agent_uid)
