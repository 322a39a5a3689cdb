"""Runs a query on this machine, with DuckDB."""

import glob
import re
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from cardprof.store.place import Place, StoreError


class Engine:
    cards_at_once = 8  # Their sums fit the CPU's cache, which makes a day three times as quick.

    def __init__(self, place: Place) -> None:
        self._place, self._spill = place, tempfile.TemporaryDirectory(prefix="cardprof-")
        settings = {"memory_limit": "1GB", "temp_directory": self._spill.name}
        settings |= {"autoinstall_known_extensions": "false", "preserve_insertion_order": "false"}
        self._database = duckdb.connect(config=dict(settings))
        self._database.execute("SET enable_progress_bar = false")

    def run(
        self, sql: str, table: str, names: Sequence[str], parameters: Mapping[str, object]
    ) -> Any:
        paths = list(map(self._place.path, names))
        with self._place.trying("query"):
            try:
                if self._place.is_folder:
                    files = "read_parquet(:files, hive_partitioning = 1, hive_types_autocast = 0)"
                    sql = f"WITH parts AS NOT MATERIALIZED (SELECT * FROM {files}) {sql}"
                    parameters = {**parameters, "files": list(map(glob.escape, paths))}
                else:  # DuckDB would have to download its own code for S3.
                    self._database.register("parts", self._dataset(table, paths))
                spelt = re.sub(r":(\w+)", r"$\1", sql)
                return self._database.sql(spelt, params=parameters).to_arrow_table()
            except duckdb.InterruptException:
                raise KeyboardInterrupt from None
            except duckdb.Error as error:
                cause = str(error).partition("\n")[0]
                raise StoreError(f"cannot query the store {self._place.url}: {cause}") from None

    def _dataset(self, table: str, paths: list[str]) -> Any:
        from pyarrow import dataset

        keys = pa.schema({"card": pa.string(), "session": pa.string()})
        return dataset.dataset(
            paths,
            filesystem=self._place.files,
            partitioning=dataset.partitioning(keys, flavor="hive"),
            partition_base_dir=self._place.path(table),
        )

    def close(self) -> None:
        self._database.close()
        self._spill.cleanup()
