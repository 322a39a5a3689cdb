"""What `--all` means for an agent in a pid namespace, such as a container's: that namespace.

Events of whole CPUs would also sample the processes outside it. Those all have the pid 0 there, and
the agent can read neither their mappings nor their files.
"""

import os
from contextlib import suppress

from cardprof.proto.agent_pb2 import Plan

_FIRST_NAMESPACE_INODE = 0xEFFFFFFC  # Linux's PROC_PID_INIT_INO.


def sees_every_process() -> bool:
    """Returns whether the agent is in the card's outermost pid namespace."""
    with suppress(FileNotFoundError):  # This Linux has no others.
        return os.stat("/proc/self/ns/pid").st_ino == _FIRST_NAMESPACE_INODE
    return True


def covers_whole_card(plan: Plan) -> bool:
    """Returns whether the plan's session samples whole CPUs, whatever runs on them."""
    return plan.HasField("all") and sees_every_process()


def visible_pids() -> list[int]:
    """Returns the processes of the agent's namespace, and of those within it."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]
