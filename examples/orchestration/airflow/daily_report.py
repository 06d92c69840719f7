"""A DAG that runs a script and then a manifest, each as a SparkishApp."""

from datetime import datetime, timedelta
from pathlib import Path

from airflow.sdk import DAG
from sparkish_operators import SparkishManifestOperator, SparkishSubmitOperator

with DAG(
    "daily_report",
    schedule="@daily",
    start_date=datetime(2025, 1, 1),
    catchup=False,
    default_args={"retries": 2, "execution_timeout": timedelta(hours=2)},
):
    total = SparkishSubmitOperator(
        task_id="total",
        arguments=["--executor-cores=100m", str(Path(__file__).parent / "jobs" / "total.py"), "{{ ds }}"],
    )
    count = SparkishManifestOperator(task_id="count", application_file="jobs/count.yaml")
    total >> count
