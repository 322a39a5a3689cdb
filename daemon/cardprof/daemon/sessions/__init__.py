"""Runs sessions on cards, and keeps their results.

- A card's *stream* is the numbered chunks that it records. They wait in its *spool* until the host
  has stored them. To *release* a spool is to tell the agent that it may delete it.
- An *attended* session has a client that waits for it, and is stopped if that client is lost. A
  *detached* session runs by itself.
- A *claim* is the host's note that cards still hold spools for a result.
- A daemon that shuts down *abandons* its sessions: the cards record on. The next running daemon
  *resumes* them.
- A session is an *orphan* if nobody will resume it, because its embedded daemon was killed or its
  card was given up. To *recover* it is to stop it, add the rest of its spools to its result, and
  release them.
"""
