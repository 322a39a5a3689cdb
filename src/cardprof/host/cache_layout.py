"""The folders of the host's cache."""

import hashlib

FETCHED = "fetched"  # Binaries from cards and daemons. Each may be a result's only copy.
# The same, from versions that did not record which results need them. So they are never dropped.
UNREFERENCED = "binaries"
DOWNLOADS = "downloads"  # From debuginfod servers.
DIRECTORIES = "directories"  # What each search directory holds.
ARCHIVES = "archives"  # Unpacked.
INDEXES = "indexes"  # Of read-only results.
STAND_INS = "stand-ins"  # For OpenCL's loader, in the servers that `cardprof run` has started.
REFERENCES = "references"  # Which results need which binaries.

DROPPABLE = (FETCHED, DOWNLOADS, DIRECTORIES, ARCHIVES, INDEXES)


def name_for(identity: str) -> str:
    """Returns the file name for a build. A card chose its identity, so that is never the name."""
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
