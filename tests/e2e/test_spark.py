"""A local Spark reads a fleet's Parquet. It is too large for CI: see docs/guide/export.md."""

import pytest

from support import results

pytestmark = pytest.mark.spark


@pytest.fixture
def spark(monkeypatch, tmp_path):
    sql = pytest.importorskip("pyspark.sql", reason="needs `pip install pyspark`, and Java 17")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
    }
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        yield session


def test_two_sessions_are_one_table(spark, cardprof, tmp_path):
    first = results.awkward(cardprof)
    sessions, fleet = (first, results.on_two_cards(results.awkward(cardprof))), tmp_path / "fleet"
    for result in sessions:
        results.export(result, "parquet", to=fleet)
    for table in fleet.iterdir():
        spark.read.parquet(str(table)).createTempView(table.name)
    rows = spark.sql(
        "SELECT card, element_at(functions, -1), sum(samples), sum(period) FROM samples "
        "JOIN stacks USING (card, session, stack) WHERE event LIKE 'cpu-clock%' "
        "AND module = 'awkward' GROUP BY session, 1, 2"
    )
    assert sorted(map(tuple, rows.collect())) == sorted(
        (row["card"], row["function"], row["samples"], row["period"])
        for result in sessions
        for row in result.rows("report", "--group-by", "card,function")
        if row["samples"] and row["module"] == "awkward"
    )
    counts = "SELECT count(DISTINCT session), count(DISTINCT card), count(created) FROM sessions"
    assert tuple(spark.sql(counts).first()) == (2, 2, 6)
