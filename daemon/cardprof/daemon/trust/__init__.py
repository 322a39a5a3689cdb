"""Decides which cards and users this host trusts.

- The *authority* is the host's own certificate authority. It signs for the daemon and all members.
- *Credentials* are one end's key and certificate, with the authority's certificate.
- A *member* is a card or a remote user. The *registry* lists them, and *enrolment* adds one.
"""
