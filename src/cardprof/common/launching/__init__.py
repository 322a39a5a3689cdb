"""Starts a user's program as its caller would have, and ends it without losing its work.

The agent does this for the profiled program, and the host for the command of `--while`.

- The *caller* is whoever ran cardprof. A program on the caller's machine inherits from it.
- A program's *family* is the program and the processes that it started.
- A stop is *attended* if it is a Ctrl-C: a user is there, who can press it again.
- An *unattended* stop sends its signal once, and SIGKILL when the *grace* period is over.
"""
