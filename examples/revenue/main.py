"""Prints each region's revenue for one day. docs/migration.md tests, submits and schedules this project."""

import os
import sys
import tomllib
from datetime import date, datetime
from pathlib import Path

from pyspark.sql import SparkSession
from revenue.orders import generate_orders
from revenue.report import sum_revenue

config = tomllib.loads(Path(sys.argv[1]).read_text())
scheduled_time = os.environ.get("SPARKISH_SCHEDULED_TIME")
day = datetime.fromisoformat(scheduled_time).date() if scheduled_time else date.today()

spark = SparkSession.builder.appName("revenue").getOrCreate()
print(f"Revenue on {day}")
sum_revenue(generate_orders(spark, config["order_count"]), config["regions"]).show()
