"""Runs a query on the Spark cluster that pyspark's own configuration names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cardprof.common.errors import CardprofError
from cardprof.store.place import Place, StoreError

try:
    from pyspark.sql import SparkSession
except ImportError:
    raise CardprofError("--engine spark needs pyspark: pip install 'cardprof[spark]'") from None


class Engine:
    cards_at_once = None

    def __init__(self, place: Place) -> None:
        self._place = place
        self._root = ("file://" if place.is_folder else "s3a://") + place.root
        settings = {"spark.sql.sources.partitionColumnTypeInference.enabled": "false"}
        try:
            builder = SparkSession.builder.appName("cardprof query").config(map=settings)
            self._session = builder.getOrCreate()
        except Exception as error:  # Those of pyspark, py4j and gRPC have no base in common.
            cause = str(error).partition("\n")[0]
            raise CardprofError(f"cannot start Spark, which needs Java 17: {cause}") from None

    def run(
        self, sql: str, table: str, names: Sequence[str], parameters: Mapping[str, object]
    ) -> Any:
        paths = [re.sub(r"[][{}*?\\]", r"\\\g<0>", f"{self._root}/{name}") for name in names]
        try:
            files = self._session.read.option("basePath", f"{self._root}/{table}").parquet(*paths)
            files.createOrReplaceTempView("parts")
            return self._session.sql(sql, dict(parameters)).toArrow()
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise StoreError(f"Spark cannot query the store {self._place.url}: {cause}") from None

    def close(self) -> None:
        self._session.stop()
