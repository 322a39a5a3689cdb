"""Runs on the host: starts sessions on cards and stores what they send.

- The *daemon* is this code. A *running* daemon is the service that `cardprof daemon` starts. An
  *embedded* daemon lives inside one command, for as long as that command does.
- A *client* is a command or program that calls the daemon.
- A *card* is a machine that runs the work, and its *agent* is the service there that records it.
- A *session* is one recording, on one or more cards. Its *result* is the folder that it leaves.
"""
