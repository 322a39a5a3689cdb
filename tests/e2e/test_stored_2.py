"""Results of format 2 must open for good. Never change stored/2.

It is of a Python script that computes in `heavy`, sleeps in `rest`, and then becomes
`stacks deep tableless interrupted` from programs/. It was recorded with --waits.
"""

import shutil

from support import needs
from support.product import Recording


def test_sparse_stacks_python_frames_and_waits_open_without_the_binaries(cardprof, tmp_path):
    path = shutil.copytree(needs.ROOT / "tests/stored/2/result", tmp_path / "stored")
    result = Recording(cardprof, path)
    row = result.rows("info")[0]
    assert (row["call_graph"], row["lost"]) == ("sparse", 0)
    totals = result.by(measure="total_share")
    assert totals["_start"] > 0.95
    assert min(totals[name] for name in ("heavy", "deep", "tableless", "interrupted")) > 0.1
    assert result.by("function", "--event", "wall-time", measure="total_share")["rest"] > 0.03
