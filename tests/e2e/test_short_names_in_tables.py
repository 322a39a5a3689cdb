"""Text tables have short names, which every command takes back. Files keep the full ones."""

import gzip
import shutil

import pytest

from support import needs
from support.product import Cardprof, Recording

ADD = "at::native::vectorized_elementwise_kernel<"


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    shutil.copytree(needs.ROOT / "tests/data/gpu/training", folder / "result")
    return Recording(Cardprof(folder), folder / "result")


def shown_kernels(result, *flags):
    head, *lines = result.invoke("kernels", "--top", 0, *flags).stdout.split("\n\n")[0].split("\n")
    return [line[head.index("Global/local") :].split("  ")[-1].strip() for line in lines]


def test_each_kernel_has_a_short_name_that_selects_it(training):
    full = [row["name"] for row in training.rows("kernels")]
    short = shown_kernels(training)
    assert shown_kernels(training, "--full-names") == full
    assert len(set(short)) == len(set(full))
    assert sum(map(len, short)) < sum(map(len, full)) / 2
    for name, typed in zip(full, short, strict=True):
        if typed.startswith(ADD):
            assert [row["name"] for row in training.rows("kernels", "--kernel", typed)] == [name]


def test_a_short_name_serves_as_a_function(training):
    full = [row["name"] for row in training.rows("kernels")]
    name, typed = next(p for p in zip(full, shown_kernels(training), strict=True) if ADD in p[1])
    for flag in ("--function", "--callers"):
        rows = training.rows("report", "--event", "device-time", flag, typed)
        assert rows[0]["function"] == name


@pytest.mark.parametrize("form", ["folded", "pprof", "speedscope", "perfetto"])
def test_exports_have_short_names_only_on_request(training, tmp_path, form):
    def exported(*flags):
        path = tmp_path / form
        training.invoke("export", "--format", form, "--event", "device-time", "-o", path, *flags)
        return gzip.decompress(path.read_bytes()) if form == "pprof" else path.read_bytes()

    assert f"void {ADD}".encode() in exported()
    short = exported("--short-names")
    assert ADD.encode() in short
    assert f"void {ADD}".encode() not in short
