"""Lists, reads, writes and deletes a store's files, in a folder or a bucket."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError
from pyarrow import fs, parquet

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder
from cardprof.host.store_terms import S3, checked_url

_TIMEOUT_S = 20
_ERRORS_OF_ROWS = (
    *(OverflowError, FloatingPointError, LookupError, TypeError, ValueError),
    *(DecodeError, msgspec.DecodeError, pa.ArrowNotImplementedError),
)


class StoreError(CardprofError):
    """The store cannot be reached, or one of its files cannot be used."""


@contextmanager
def distrusting_rows(of: str) -> Iterator[None]:
    """Makes one error of all that a lacking column, or a value of the wrong kind, can cause.

    Anyone may have written a store's files, and sound Parquet says nothing about its rows. Only
    code that reads rows belongs inside, or a fault elsewhere would be blamed on the store.
    """
    try:
        with np.errstate(invalid="raise"):  # A null among whole numbers becomes NaN.
            yield
    except _ERRORS_OF_ROWS as error:
        cause = str(error).partition("\n")[0]
        raise StoreError(f"{of} has a row that cannot be read: {cause}") from error


class Place:
    """Where a store is. A file's `name` is its path within it."""

    def __init__(self, url: str) -> None:
        self.url = checked_url(url)
        self.is_folder = not self.url.startswith(S3)
        self.root = self.url.removeprefix(S3)
        self.files: Any = fs.LocalFileSystem()
        if not self.is_folder:
            variables = os.environ
            self.files = fs.S3FileSystem(
                endpoint_override=variables.get("AWS_ENDPOINT_URL_S3")
                or variables.get("AWS_ENDPOINT_URL"),
                region=variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"),
                connect_timeout=_TIMEOUT_S,
                request_timeout=_TIMEOUT_S,
                allow_delayed_open=True,
            )

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def listed(self, folder: str) -> dict[str, int]:
        """Returns the names and sizes of all files below a folder."""
        with self.trying("list"):
            selector = fs.FileSelector(self.path(folder), allow_not_found=True, recursive=True)
            found = (each for each in self.files.get_file_info(selector) if each.is_file)
            return {each.path[len(self.root) + 1 :]: each.size for each in found}

    def read(self, name: str, columns: Sequence[str] | None = None) -> Any:
        """Returns a Parquet file as an Arrow table."""
        with self.trying(f"read {name} in"), self.files.open_input_file(self.path(name)) as file:
            return parquet.ParquetFile(file).read(columns, use_threads=False)

    def write(self, name: str, data: bytes) -> None:
        """Writes a file, whole or not at all. In a folder, it gets that folder's permissions."""
        with self.trying("write to"):
            if not self.is_folder:
                with self.files.open_output_stream(self.path(name)) as file:
                    file.write(data)
                return
            if not (folder := Path(self.root)).exists():
                make_private_folder(folder)
            mode = stat.S_IMODE(folder.stat().st_mode)
            for step in name.split("/")[:-1]:
                with suppress(FileExistsError):
                    (folder := folder / step).mkdir()
                    folder.chmod(mode)
            write_atomically(Path(self.path(name)), data, mode & 0o666, durable=True)
            os.chmod(self.path(name), mode & 0o666)

    def delete(self, name: str) -> None:
        with self.trying("delete from"), suppress(FileNotFoundError):
            self.files.delete_file(self.path(name))

    @contextmanager
    def trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = os.strerror(number) if (number := getattr(error, "errno", 0)) else str(error)
            hint = "" if self.is_folder else "; check AWS_ENDPOINT_URL, the bucket and the keys"
            cause = cause.partition("\n")[0].rpartition(" operation: ")[2].rstrip(".")
            raise StoreError(f"cannot {action} the store {self.url}: {cause}{hint}") from None
