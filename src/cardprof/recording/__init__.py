"""Plans a session, runs it, watches it and fetches its result. It prints nothing itself.

- A *request* is what the user asked to record. The *plan* is its form for the agents.
- The *local agent* is a helper that records this machine, for one command.
- An *embedded daemon* runs inside the command, where no daemon is running or none is needed.
- A *detached* session is left to a running daemon, and fetched later.
- The *host command* is the command of `--while`. It is run, but not recorded.
- The *caller* is what a program inherits from the user: descriptors, environment and signals.
- An *unattended* stop is any that is not a Ctrl-C. It gives the program a limited time to end.
- An *observer* is the front end, which is told of progress and given the program's output.
"""
