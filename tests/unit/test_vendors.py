"""A GPU's vendor is known only in its own folders."""

import re

from support import needs

SOURCES = ("agent", "daemon", "src", "symbols")
SUFFIXES = (".py", ".c", ".h", ".js", ".html")
VENDORS_FOLDERS = {"nvidia", "cuda"}
VENDORS_WORDS = re.compile(
    r"nvidia|cuda|cupti|cubin|nvml|nvtx|nvrtc|nvdisasm|(?<![a-z])sass(?![a-z])", re.IGNORECASE
)
# By file: the lines that may name a vendor.
ALLOWED = {
    "agent/cardprof/agent/gpu/vendors.py": 2,  # The list of vendors, and its import.
    "src/cardprof/common/vendors.py": 1,  # The list of vendors.
    "src/cardprof/results/found/index_8.py": 1,  # A value in stored indexes.
    "src/cardprof/results/pauses.py": 3,  # The one capture range that is not a name.
    "src/cardprof/analysis/advice/rules/pageable_copies.py": 1,  # A call that it recommends.
    # The help of --no-inject, --no-launch-stacks and --api, in which users look for the name.
    "src/cardprof/cli/commands/record.py": 4,
    "src/cardprof/queries/trace.py": 1,
    # The workbench, for which CUDA is a language of kernels' files and its vendor a target.
    "agent/cardprof/agent/trials/device.py": 1,
    "agent/cardprof/agent/trials/opencl_programs.py": 1,
    "src/cardprof/cli/commands/compile.py": 1,
    "src/cardprof/cli/commands/sweep.py": 1,
    "src/cardprof/workbench/compiling.py": 1,
    "src/cardprof/workbench/jobs.py": 1,
    "src/cardprof/workbench/sources.py": 2,
    "src/cardprof/workbench/space.py": 1,
}


def test_general_files_name_no_vendor():
    found = {}
    for path in (path for folder in SOURCES for path in (needs.ROOT / folder).rglob("*")):
        name = path.relative_to(needs.ROOT)
        is_general = path.suffix in SUFFIXES and VENDORS_FOLDERS.isdisjoint(
            name.with_suffix("").parts
        )
        if is_general and (
            lines := list(filter(VENDORS_WORDS.search, path.read_text().split("\n")))
        ):
            found[str(name)] = len(lines)
    assert found == ALLOWED
