"""Files too large for a ConfigMap are staged in S3."""

import os
from pathlib import Path

import click
import pytest

from sparkish.cli.submission.staging import MAX_CONFIG_MAP_BYTES, StagedFiles, delete_staging_directory
from sparkish.storage.downloads import fetch_file


def test_staged_file_can_be_fetched_until_it_is_deleted(s3_server, s3_bucket, tmp_path):
    conf = s3_server.conf
    data_path = tmp_path / "a model [1].bin"
    data_path.write_bytes(os.urandom(MAX_CONFIG_MAP_BYTES + 1))

    def stage_data_file(staging_url, spec):
        staged_files = StagedFiles("app", str(tmp_path), staging_url)
        staged_files.add_dependency("files", str(data_path))
        staged_files.add_to_spec(spec)
        return staged_files

    staged_files = stage_data_file(f"s3://{s3_bucket}", {})
    with pytest.raises(click.ClickException, match=rf"{s3_bucket}.* cannot be written"):
        staged_files.upload_files({**conf, "spark.hadoop.fs.s3a.secret.key": "incorrect"})

    spec = {}
    staged_files = stage_data_file(f"s3://{s3_bucket}/staging/", spec)
    staged_files.upload_files(conf)
    fetched_path = Path(fetch_file(*spec["deps"]["files"], str(tmp_path), conf))
    assert (fetched_path.name, fetched_path.read_bytes()) == (data_path.name, data_path.read_bytes())
    delete_staging_directory(staged_files.staging_directory, conf)
    assert not s3_server.list_keys(s3_bucket, "")


def test_only_directories_staged_for_the_app_under_the_staging_url_are_found(tmp_path):
    staged_files = StagedFiles("app", str(tmp_path), "s3://data/staging/")
    unrelated_paths = [
        "other/app-00000000/0/a",
        "staging/job-00000000/0/a",
        "staging/app-00000000/a",
        "staging/app/0/a",
    ]
    spec = {
        "mainApplicationFile": "s3://data/staging/app-0123abcd/0/job.py",
        "deps": {"files": [f"s3://data/{path}" for path in unrelated_paths]},
    }

    assert staged_files.find_staging_directories({"spec": spec}) == {"s3://data/staging/app-0123abcd"}
