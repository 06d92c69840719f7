"""Sequences of random `MERGE`, `UPDATE` and `DELETE` commands, compared with a model in plain Python."""

import random

import pytest
from pyspark.errors import PySparkException

from tests.sql.conftest import FORCE_EXCHANGES_KEY
from tests.sql.rows.random_commands import COLUMNS, CardinalityError, CommandGenerator
from tests.sql.rows.tables import sort_rows

_PARTITIONINGS = {
    "delta": ["PARTITIONED BY (part)", ""],
    "iceberg": [
        "PARTITIONED BY (part)",
        "",
        "PARTITIONED BY (bucket(2, id))",
        "PARTITIONED BY (truncate(16, id))",
    ],
}
_COMMAND_COUNT = 12
_MIN_ROW_COUNT = 12


@pytest.mark.parametrize("forces_exchanges", [False, True])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_commands_match_the_model(session, create_table, provider, seed, forces_exchanges):
    generator = CommandGenerator(random.Random(f"{seed} {provider} {forces_exchanges}"))
    partitionings = _PARTITIONINGS[provider]
    table = create_table(COLUMNS, clauses=partitionings[(seed + forces_exchanges) % len(partitionings)])
    session.conf.set(FORCE_EXCHANGES_KEY, forces_exchanges)
    rows = []
    for _ in range(_COMMAND_COUNT):
        while len(rows) < _MIN_ROW_COUNT:
            table.append_rows(new_rows := generator.generate_rows(8))
            rows += new_rows
        command, commit_count = generator.generate_command(), table.count_commits()
        session.createDataFrame(command.source_rows, COLUMNS).createOrReplaceTempView("source")
        description = f"{command.text} with the source {command.source_rows} and the target {rows}"
        try:
            rows, counts = command.apply(rows)
        except CardinalityError:
            with pytest.raises(PySparkException, match="Multiple source rows"):
                table.run_sql(command.text)
            assert table.count_commits() == commit_count
            continue
        result = table.run_sql(command.text)

        assert table.read_rows() == sort_rows(rows), description
        assert table.count_commits() == commit_count + bool(counts), description
        expected_counts = (counts.total(), counts["update"], counts["delete"], counts["insert"])
        expected_counts = expected_counts if command.text.startswith("MERGE") else expected_counts[:1]
        assert result == ([expected_counts] if provider == "delta" else []), description
