"""Makes the job of a sweep from its settings."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cardprof.common.errors import CardprofError, UsageError
from cardprof.common.saved_launch import Kind
from cardprof.host.home import Home
from cardprof.proto.trials_pb2 import Job, Source, Trial
from cardprof.results import archive, saved_launch
from cardprof.results.folder import ResultFolder
from cardprof.results.saved_launch import SavedLaunch
from cardprof.workbench import saved, sources
from cardprof.workbench.inputs import Inputs
from cardprof.workbench.settings import Settings
from cardprof.workbench.sources import KernelFile
from cardprof.workbench.space import Space

DEFAULT_PRECISION, DEFAULT_TIMEOUT_S = 2.0, 20.0


@dataclass
class Planned:
    job: Job
    fingerprint: str  # It changes with all that a trial's verdict rests on.
    notes: list[str]


def planned(settings: Settings, folder: Path, card: str | None) -> Planned:
    """Returns the job of all trials, whose sources and inputs it puts into `folder`."""
    if not (settings.files and settings.kernels):
        raise UsageError("give FILE and KERNEL, or a YAML file that has `files` and `kernels`")
    inputs = Inputs(folder)
    if any(map(_is_result, settings.files)):
        origin = _origin(settings, inputs, folder)
        files, space = [origin.file], Space(settings, origin.trial, origin.take_defines())
        if not settings.source and space.kernels != [origin.trial.kernel]:
            raise CardprofError(
                f"{settings.files[0]} has a launch of {origin.trial.kernel}; give that name, or "
                "another implementation with --source"
            )
    elif settings.source:
        raise UsageError("--source replaces the source of a saved launch, so it needs a RESULT")
    else:
        paths = dict.fromkeys(settings.files)
        files = [sources.read(path, settings.include_dirs, settings.options) for path in paths]
        space = Space(settings, Trial(), {})
    _check_languages(files, space, settings)
    job = Job(
        sources=[file.add_to(folder, is_for_card=card is not None) for file in files],
        device=settings.device or "",
        tolerance=settings.tolerance,
    )
    job.trials.extend(space.trials(job.sources, inputs))
    inputs.write()
    digest = hashlib.sha256(job.SerializeToString(deterministic=True) + repr(card).encode())
    for content in (content for file in files for content in file.contents):
        digest.update(hashlib.sha256(content).digest())
    job.precision = (settings.precision or DEFAULT_PRECISION) / 100
    job.timeout_s = settings.timeout_s or DEFAULT_TIMEOUT_S
    return Planned(job, digest.hexdigest(), list(_on_unused(space, files, settings)))


def copy_source(settings: Settings, target: Path) -> None:
    """Writes the source of a saved launch to a new file."""
    if not (settings.files and _is_result(settings.files[0])):
        raise UsageError("--copy-source needs RESULT and KERNEL")
    with TemporaryDirectory() as scratch, _saved_launch(settings, Path(scratch)) as launch:
        if not (content := launch.only(Kind.SOURCE) or launch.only(Kind.IL)):
            raise CardprofError("that launch's program was built from a binary, and has no source")
    with target.open("xb") as file:
        file.write(content)


def _saved_launch(settings: Settings, scratch: Path) -> AbstractContextManager[SavedLaunch]:
    path, *others = settings.files
    if others:
        raise UsageError("give one RESULT, and another source for its launch with --source")
    is_folder = path.is_dir()
    folder = ResultFolder.open(path) if is_folder else archive.opened(path, Home.of_user().cache)
    return saved_launch.opened(folder, scratch)


def _is_result(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and archive.is_archive(path))


def _origin(settings: Settings, inputs: Inputs, scratch: Path) -> saved.Origin:
    with _saved_launch(settings, scratch) as launch:
        origin = saved.origin_of(launch, inputs)
    if settings.source:
        origin.replace_source(sources.read(settings.source, settings.include_dirs, ()))
    elif not origin.file.content:
        raise CardprofError(
            f"the program built {origin.trial.kernel} from a binary or by linking, so its source "
            "is unknown; give it with --source, or record again without the program's cache "
            "(for pyopencl, set PYOPENCL_NO_CACHE=1)"
        )
    elif settings.include_dirs:
        raise UsageError("a saved launch has its includes with it, so -I needs --source")
    origin.file.options += sources.words_of(settings.options)
    return origin


def _check_languages(files: list[KernelFile], space: Space, settings: Settings) -> None:
    is_opencl = {file.language != Source.CUDA for file in files}
    if len(is_opencl) > 1:
        raise UsageError("sweep the OpenCL files separately from the others")
    if settings.shared and True in is_opencl:
        raise UsageError(
            "give OpenCL's local memory as an argument, such as --arg 'tile=float[256]'"
        )
    if not space.kernels:
        raise UsageError("give the name of a KERNEL")


def _on_unused(space: Space, files: list[KernelFile], settings: Settings) -> Iterator[str]:
    """Yields a note for each define that nothing mentions, whose trials are then all the same."""
    texts = [text for file in files if file.language != Source.SPIRV for text in file.contents]
    flags = (*settings.arguments, *settings.global_sizes, *settings.local_sizes)
    values = (each.partition("=")[2] for each in settings.defines)
    formulas = " ".join([*flags, *values, settings.shared or ""])
    for name in (name for name in space.given_defines if name not in formulas):
        if not any(re.search(rb"\b%s\b" % name.encode(), text) for text in texts):
            yield f"Neither the source nor a size mentions {name}, so -D {name} may have no effect."
