"""What a thread was blocked on when the agent read it. agent/shims/waits/cause.h has the same."""

import enum


class Cause(enum.IntEnum):
    OTHER = 0  # A timer, a file, the network, or anything else.
    LOCK = 1  # A futex that only its own process can wake.
    SHARED_LOCK = 2  # A futex that any process may wake.
    PIPE = 3  # A pipe, or a Unix socket.
    CHILD = 4
    GIL = 5
    RUNNING = 6  # It was not blocked, and only its Python frames were read.
