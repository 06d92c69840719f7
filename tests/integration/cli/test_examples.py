"""Runs each example as a user would, and checks its output against plain Python."""

import gzip
import os
import re
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import yaml
from pyarrow import parquet

from tests.checkout import ROOT
from tests.sales_revenue import compute_sales_revenue
from tests.sample_orders import check_exported_orders, create_orders_table


def load_example(name):
    return yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text())


@pytest.fixture
def run_example(tmp_path):
    def run_example(name, *arguments):
        app = load_example(name)
        # The test environment has these packages already, and may have no index to get them from.
        app["spec"].pop("deps", None)
        (tmp_path / "app.yaml").write_text(yaml.safe_dump(app))
        command = [sys.executable, "-m", "sparkish", "run", tmp_path / "app.yaml", *map(os.fspath, arguments)]
        return subprocess.check_output(command, text=True).splitlines()

    return run_example


def load_definitions(name):
    """Return the globals that an example defines before it creates its context: sample data and model."""
    scope = {}
    exec(load_example(name)["spec"]["source"].partition("with SparkContext")[0], scope)
    return scope


def test_squares_prints_the_sum_of_squares(run_example):
    assert run_example("squares") == [str(sum(n * n for n in range(1000)))]


def test_wordcount_matches_a_counter(run_example):
    sources = Path(sysconfig.get_path("stdlib")).glob("[!_]*.py")
    counts = Counter(word for path in sources for word in path.read_text(encoding="utf-8").split())
    top_lines = [f"{count} {word}" for word, count in counts.most_common(10)]
    assert run_example("wordcount") == [f"{counts.total()} words, {len(counts)} distinct", *top_lines]


def test_log_analysis_summarizes_sample_and_gzipped_logs(run_example, tmp_path):
    lines = [
        line.split() for line in map(load_definitions("log-analysis")["build_sample_line"], range(21_000))
    ]
    statuses = Counter(fields[-2] for fields in lines if len(fields) == 10)
    assert run_example("log-analysis") == [
        "20979 requests, 21 unreadable lines",
        "250 clients",
        *(f"status {status}: {count}" for status, count in sorted(statuses.items())),
        f"{statuses['500']} server errors at /checkout",
    ]

    line = b'::1 - frank [10/Oct/2000:13:55:36 -0700] "POST /pay HTTP/1.0" 503 - "-" "curl/8"\r\n'
    (tmp_path / "access.log.gz").write_bytes(gzip.compress(line * 2))
    assert run_example("log-analysis", tmp_path / "*.gz")[2:] == ["status 503: 2", "2 server errors at /pay"]


def test_pagerank_matches_a_sequential_implementation(run_example):
    links = {page: {page // 2, (page * 7 + 1) % 1000} for page in range(1000)}
    ranks = dict.fromkeys(links, 1.0)
    for _ in range(20):
        contributions = defaultdict(float)
        for page, targets in links.items():
            for target in targets:
                contributions[target] += ranks[page] / len(targets)
        ranks = {page: 0.15 + 0.85 * contributions[page] for page in links}
    assert run_example("pagerank") == [f"{page} {rank:.4f}" for page, rank in Counter(ranks).most_common(5)]


def test_kmeans_finds_the_true_centres(run_example):
    coordinates = [float(number) for line in run_example("kmeans") for number in line.split()]
    assert coordinates == pytest.approx([0, 0, 5, 8, 10, 0], abs=0.05)


def test_csv_to_parquet_converts_sample_and_given_files(run_example, tmp_path):
    columns = "(day: date32[day], shop: string, amount: double)"
    assert run_example("csv-to-parquet") == [f"sales-0{n}.parquet: {n}000 rows {columns}" for n in (1, 2, 3)]

    (tmp_path / "a.csv").write_bytes(b'\xef\xbb\xbfname,n\r\n"x,\r\ny",1\r\n')
    run_example("csv-to-parquet", tmp_path / "*.csv", tmp_path / "out")
    assert parquet.read_table(tmp_path / "out/a.parquet").to_pylist() == [{"name": "x,\r\ny", "n": 1}]


def test_sales_etl_prints_the_revenue_by_month_and_category(run_example):
    table_lines = [line for line in run_example("sales-etl") if line.startswith("|")]
    assert [line.replace("|", " ").split() for line in table_lines] == [
        ["category", "orders", "revenue", "month"],
        *(list(map(str, row)) for row in compute_sales_revenue()),
    ]


def test_delta_incremental_load_merges_the_sample_batches(run_example):
    assert run_example("delta-incremental-load") == [
        "1000 customers, last updated at 2026-03-01 00:00:00",
        "1500 customers, last updated at 2026-03-02 00:00:00",
    ]


def test_postgres_to_parquet_exports_the_completed_orders(
    run_example, postgresql_database, monkeypatch, tmp_path
):
    create_orders_table(postgresql_database)
    monkeypatch.setenv("DATABASE_USER", postgresql_database.user)
    monkeypatch.setenv("DATABASE_PASSWORD", postgresql_database.password)
    output = "\n".join(run_example("postgres-to-parquet", postgresql_database.url, tmp_path / "orders"))
    assert "|2026-03|" in output and postgresql_database.password not in output
    check_exported_orders(tmp_path / "orders")


def test_parameter_sweep_prints_the_cheapest_policies(run_example):
    model = load_definitions("parameter-sweep")
    best_policies = sorted(model["policies"], key=lambda policy: model["simulate_daily_cost"](*policy))[:3]
    printed_policies = [
        re.match(r"order (\d+) at (\d+):", line).groups() for line in run_example("parameter-sweep")
    ]
    assert [(int(level), int(size)) for size, level in printed_policies] == best_policies
