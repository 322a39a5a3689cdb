"""fuzz_import LIBRARY FOLDER PERF_DATA...: imports and reports on damaged copies of recordings.

It runs in a process of its own, since LIBRARY is the decoder built with sanitizers.
"""

import shutil
import sys
from pathlib import Path

import cardprof.common.native

cardprof.common.native.native_path = lambda _: sys.argv[1]

from cardprof.analysis.profile.hotspots import hotspots  # noqa: E402
from cardprof.analysis.select.selection import Selection  # noqa: E402
from cardprof.common.errors import CardprofError  # noqa: E402
from cardprof.formats.perf_data.importer import Importer  # noqa: E402
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder  # noqa: E402
from cardprof.results.result import Result  # noqa: E402
from support.damage import damaged  # noqa: E402

folder = Path(sys.argv[2])
for source in sys.argv[3:]:
    content = Path(source).read_bytes()
    for seed in range(60):
        (copy := folder / "copy").write_bytes(
            damaged(content, seed, [(0, 600), (0, 4000)]) if seed else content
        )
        shutil.rmtree(output := folder / "out", ignore_errors=True)
        result = ResultFolder(output, Manifest(FORMAT, "fuzz", [CardEntry("card")]))
        try:
            with ResultFolder.claimed(output), copy.open("rb") as file:
                Importer(file, "copy").write(result.raw(0), lambda _: None)
                result.save()
            table = hotspots(Result(output, folder / "cache"), Selection(), ["thread", "function"])
            print(seed, sum(row["samples"] for row in table.rows))
        except CardprofError:
            print(seed, -1)
