"""The agent of an ssh card, which runs as the user who logged in, for as long as it is needed.

- The *server* is that agent. It listens on a Unix socket in its user's private folder, and outlasts
  a dropped connection.
- A *relay* is the command that ssh runs. It joins its standard input and output to that socket, and
  starts the server if there is none.

Each relay holds a shared lock on the file `relays`. The server ends only while it holds that lock
alone, so no relay meets a server that is half gone.
"""

SOCKET, RELAYS, LOG = "agent.sock", "relays", "log"
