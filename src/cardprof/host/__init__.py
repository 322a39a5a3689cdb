"""The host's folders and settings.

The *host* is the machine that keeps results. A *home* is the folders of one user's, or of the
system's, configuration, state, cache and socket. A *search directory* is a folder that the user
gives for cardprof to look for binaries, debug files or source in.
"""
