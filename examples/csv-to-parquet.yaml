# Converts CSV files to Parquet with pyarrow, in parallel. The arguments are the input and the output directory,
# which on a cluster must be in S3 or on a volume that all pods mount. Without them, it generates sample
# CSV files and keeps the Parquet in memory.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: csv-to-parquet
spec:
  deps:
    pip: [pyarrow]
  source: |
    import io
    import sys
    from pathlib import PurePosixPath

    import fsspec
    from pyarrow import csv, parquet

    from sparkish import SparkContext

    source, target = sys.argv[1:] or (None, "memory://parquet")


    def build_sample_file(month):
        rows = (f"2024-{month:02}-{n % 28 + 1:02},shop-{n % 10},{n / 4}\n" for n in range(1000 * month))
        return f"sales-{month:02}.csv", f"day,shop,amount\n{''.join(rows)}".encode()


    def convert_file(file):
        url, content = file
        table = csv.read_csv(io.BytesIO(content))
        name = PurePosixPath(url).stem + ".parquet"
        # A task may run twice, and then writes the same file again.
        with fsspec.open(f"{target}/{name}", "wb") as output:
            parquet.write_table(table, output, compression="zstd")
        return name, table.num_rows, [f"{field.name}: {field.type}" for field in table.schema]


    with SparkContext() as sc:
        files = sc.binaryFiles(source) if source else sc.range(1, 4).map(build_sample_file)
        for name, row_count, columns in files.map(convert_file).collect():
            print(f"{name}: {row_count} rows ({', '.join(columns)})")
