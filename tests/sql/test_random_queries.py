"""Seeded random queries give live PySpark's answers, as one fragment and with exchanges forced.

`oracle.py` says how PySpark is started.
"""

import pytest

from tests.sql.answers import is_matching, split_details
from tests.sql.conftest import FORCE_EXCHANGES_KEY
from tests.sql.harness import load_cases
from tests.sql.oracle import fetch_answers, is_oracle_available
from tests.sql.runner import CaseRunner

SEEDS_PER_TEST = 50
# Spark's optimizer drops the sort below a limit for 386, and Spark fails to run 484.
EXCLUDED_SEEDS = {386, 484}
CASE_MODULE = """
from tests.sql.harness import Cases
from tests.sql.query_generator import add_random_queries

cases = Cases()
add_random_queries(cases, {seeds})
"""


@pytest.mark.slow
@pytest.mark.skipif(not is_oracle_available(), reason="needs the environment of scripts/test-oracle")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("first_seed", range(100, 650, SEEDS_PER_TEST))
def test_random_queries_match_pyspark(first_seed, spark, tmp_path):
    path = tmp_path / "random_queries.py"
    seeds = sorted(set(range(first_seed, first_seed + SEEDS_PER_TEST)) - EXCLUDED_SEEDS)
    path.write_text(CASE_MODULE.format(seeds=seeds))
    cases = load_cases(path)
    answers = list(fetch_answers((path, case.digest) for case in cases))
    runner = CaseRunner(spark)
    different_queries = []
    for case, ((expected,), _) in zip(cases, answers, strict=True):
        for forces_exchanges in ("false", "true"):
            conf = {**case.options.conf, FORCE_EXCHANGES_KEY: forces_exchanges}
            actual, _ = split_details(runner.run_case(case, conf))
            if not is_matching(expected, actual, case.options):
                different_queries.append(f"{conf}: {case.text}")
    assert different_queries == []
