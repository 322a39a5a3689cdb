"""Runs on the card: launches programs, samples them and spools the data.

`main` is the agent as a service, and `embedded` the one that a local recording starts. Both answer
the host through `service`. A *session* is one recording, and its *plan* is what the host asks it to
record. `session` has the order of its steps, and `sources/` what it collects.
"""
