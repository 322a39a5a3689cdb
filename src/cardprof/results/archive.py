"""Archives: a result folder in a zip file, opened by unpacking it into the cache.

Whoever made one is not trusted. Everything is checked before the first byte is written.
"""

import hashlib
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder, open_private
from cardprof.host.cache_layout import ARCHIVES
from cardprof.host.search_settings import SearchSettings
from cardprof.results.folder import Manifest, ResultFolder
from cardprof.results.layout import INDEX, MANIFEST, RAW, is_part
from cardprof.results.names import Progress
from cardprof.results.raw import copy_without_users_part, header_of, variables_with_users_part

MAX_FILES = 200_000
MAX_BYTES = 256 << 30
MAX_RATIO, ANY_RATIO_BYTES = 100, 256 << 20
_MAX_DEPTH = 100
_KEPT_UNUSED_S = 30 * 24 * 3600
_MAGIC = b"PK\x03\x04"
_ENCRYPTED = 1
# zipfile bounds what these expand to by the size that was declared. It does not for the others.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def over_limit(members: list[zipfile.ZipInfo], packed_bytes: int) -> str:
    """Returns which limit an archive of these files breaks, or nothing."""
    folders: set[str] = set()
    for name in (member.filename for member in members):
        if name.count("/") > _MAX_DEPTH:
            return f"it has a path deeper than the limit of {_MAX_DEPTH} folders"
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
        if len(members) + len(folders) > MAX_FILES:
            return f"it has more than the limit of {MAX_FILES:,} files and folders"
    if (total := sum(member.file_size for member in members)) > MAX_BYTES:
        return f"it holds more than the limit of {MAX_BYTES >> 30} GiB"
    if total > max(ANY_RATIO_BYTES, MAX_RATIO * packed_bytes):
        return f"it expands to {total:,} bytes, over the limit of {MAX_RATIO} times its size"
    return ""


def opened(path: Path, cache: Path, progress: Progress = lambda _: None) -> ResultFolder:
    """Returns the archive's unpacked copy in the cache, which it makes if there is none."""
    state = path.stat()
    version = (state.st_dev, state.st_ino, state.st_size, state.st_ctime_ns)
    target = cache / ARCHIVES / hashlib.sha256(repr(version).encode()).hexdigest()[:32]
    if not target.exists():
        make_private_folder(target.parent)
        _forget_unused(target.parent)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as draft:
            try:
                _unpack(path, unpacked := Path(draft, "result"), progress)
            except (
                zipfile.BadZipFile,
                zlib.error,
                EOFError,
                NotImplementedError,
                ValueError,
            ):
                raise CardprofError(f"{path} is damaged or cut short; copy it again") from None
            except OSError as error:
                raise CardprofError(
                    f"cannot unpack {path} into {cache}: {error.strerror}"
                ) from None
            _drop_search_places(unpacked, path)
            with suppress(OSError):  # Another command got there first.
                unpacked.rename(target)
    os.utime(target)
    return ResultFolder.open(target, path)


def _unpack(path: Path, folder: Path, progress: Progress) -> None:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        if not any(member.filename == MANIFEST for member in members):
            raise CardprofError(f"{path} is not an archive of a result: it has no {MANIFEST}")
        problem = over_limit(members, path.stat().st_size) or next(
            filter(None, map(_objection, members)), ""
        )
        if problem:
            raise CardprofError(f"{path} is refused: {problem}")
        if (total := sum(m.file_size for m in members)) > shutil.disk_usage(folder.parent).free:
            raise CardprofError(f"{path} needs {total:,} bytes in the cache; free some space")
        done = 0
        for member in members:
            # Always a plain file, so no later name can lead through a link.
            make_private_folder((target := folder / member.filename).parent)
            with archive.open(member) as source, open_private(target, "xb") as file:
                while block := source.read(1 << 20):
                    done += file.write(block)
                    progress(f"unpacking {path.name}: {done / total:.0%}")


def _objection(member: zipfile.ZipInfo) -> str:
    """Returns why this file may not be unpacked, or nothing."""
    if not is_part(member.filename):
        return f"{member.filename!r} is no part of a result"
    if member.compress_type not in _METHODS or member.flag_bits & _ENCRYPTED:
        return f"{member.filename!r} is encrypted, or packed by something other than deflate"
    return ""


def _drop_search_places(unpacked: Path, archive: Path) -> None:
    """Drops the folders and servers that an archive names, since its maker is not trusted."""
    folder = ResultFolder.open(unpacked, archive)
    folder.manifest.search = portable(folder.manifest.search)
    folder.save()


def portable(settings: SearchSettings) -> SearchSettings:
    """Returns the settings less what belongs to one machine. Firmware is then found by name."""
    images = (replace(image, file=os.path.basename(image.file)) for image in settings.firmware)
    assumed = (replace(one, file=os.path.basename(one.file)) for one in settings.assumed)
    return SearchSettings(firmware=tuple(images), assumed=tuple(assumed))


def pack(
    packed: zipfile.ZipFile,
    manifest: Manifest,
    files: dict[str, Path],
    progress: Progress,
    with_buffers: bool = False,
) -> None:
    """Writes a result into an archive, without what belongs to this machine or its user."""
    packed.writestr(MANIFEST, replace(manifest, search=portable(manifest.search)).as_json())
    outdated: list[str] = []
    sizes = {name: path.stat().st_size for name, path in files.items()}
    done, total = 0, sum(sizes.values()) or 1
    for name, path in sorted(files.items(), key=lambda item: not _is_chunks(item[0])):
        progress(f"packing the archive: {done / total:.0%} of {total / 1e6:,.0f} MB")
        done += sizes[name]
        if name.startswith(tuple(outdated)):
            continue
        name = os.fsencode(name).decode(errors="replace")
        if not _is_chunks(name):
            packed.write(path, name, zipfile.ZIP_DEFLATED, 1)
            continue
        header = header_of(path)
        is_launch_kept = with_buffers or not header.save_launch
        if (variables := variables_with_users_part(header)) or not is_launch_kept:
            with packed.open(name, "w", force_zip64=True) as member:
                copy_without_users_part(path, variables, member, is_launch_kept)
            outdated.append(f"{INDEX}/{path.stem}/")  # It is of other raw data than the archive's.
        else:
            packed.write(path, name, zipfile.ZIP_STORED)


def _is_chunks(name: str) -> bool:
    return name.startswith(f"{RAW}/") and name.endswith(".chunks")


def _forget_unused(archives: Path) -> None:
    for folder in archives.iterdir():
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_UNUSED_S:
                shutil.rmtree(folder)
