"""The parts of a result's folder. docs/reference/result-format.md describes them."""

MANIFEST = "result.json"
RAW = "raw"  # What the cards sent. It never changes.
INDEX = "index"  # What was decoded from that. It can be built again at any time.
FOUND = "found"  # What searches found, which may not be found again.
ATTACHED = "attached"  # Binaries and sources that came with an archive.
RANKS = "ranks"  # Of a parallel job: each rank's own result.
SWEEP = "sweep"  # The verdicts and times of a sweep's trials.
SWEEP_REPORTS = f"{SWEEP}/reports.jsonl"
FILES = "files"  # In an index: the files that were unpacked from the raw data.


def is_part(name: str) -> bool:
    """Returns whether a result may have a file at this relative path, which anyone may choose."""
    top, *rest = name.split("/")
    if "\0" in name or {"", ".", ".."} & set(rest):
        return False
    return top in (RAW, INDEX, FOUND, ATTACHED, SWEEP) if rest else top == MANIFEST
