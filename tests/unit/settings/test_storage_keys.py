"""Which Hadoop and storage keys are supported, ignored with a warning, or rejected."""

import pytest

from sparkish.settings.registry import check_conf
from sparkish.settings.setting import SettingError
from sparkish.storage.filesystem import resolve_url


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fs.s3a.encryption.algorithm", "CSE-KMS"),
        ("fs.s3a.bucket.logs.example.com.server-side-encryption-algorithm", "CSE-KMS"),
        ("fs.s3a.aws.credentials.provider", "com.example.VaultProvider"),
        ("fs.s3a.aws.credentials.provider", "com.example.AnonymousAWSCredentialsProvider"),
        ("fs.s3a.bucket.logs.signing-algorithm", "S3SignerType"),
        ("fs.s3a.bucket.logs.accesspoint.arn", "arn"),
        ("fs.s3a.encryption.algorithim", "AES256"),
        ("fs.s3a.impl", "com.example.EncryptingFileSystem"),
        ("fs.azure.encryption.encoded.client-provided-key", "SECRET"),
        (
            "fs.azure.account.oauth.provider.type",
            "org.apache.hadoop.fs.azurebfs.oauth2.UserPasswordTokenProvider",
        ),
        ("fs.gs.encryption.key", "SECRET"),
        ("fs.permissions.umask-mode", "999"),
        ("hadoop.security.authentication", "kerberos"),
        ("mapreduce.input.pathFilter.class", "com.example.Filter"),
        ("mapreduce.input.linerecordreader.line.maxlength", "100"),
        ("mapred.output.compress", "yes"),
    ],
)
def test_unsupported_key_that_changes_results_or_security_is_rejected(name, value):
    with pytest.raises(SettingError, match=f"spark.hadoop.{name}") as error:
        check_conf({f"spark.hadoop.{name}": value})
    assert "SECRET" not in str(error.value)


def test_supported_keys_cause_no_warning(caplog):
    conf = {
        "textinputformat.record.delimiter": "\n\n",
        "validateOutputSpecs": "false",
        "mapred.input.dir.recursive": "true",
        "fs.s3a.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "fs.s3a.server-side-encryption-algorithm": "SSE-KMS",
        "fs.s3a.bucket.logs.example.com.endpoint.region": "eu-west-1",
        "fs.azure.account.key.prod.dfs.core.windows.net": "key",
        "fs.azure.sas.fixed.token.data.prod.dfs.core.windows.net": "sig=1",
        "fs.azure.sas.token.provider.type": "org.apache.hadoop.fs.azurebfs.sas.FixedSASTokenProvider",
        "fs.azure.account.oauth.provider.type": "org.apache.hadoop.fs.azurebfs.oauth2.MsiTokenProvider",
        "fs.gs.project.id": "sales",
        "fs.s3n.awsAccessKeyId": "key",
        "fs.s3a.committer.name": "magic",
        "fs.s3a.bucket.logs.committer.magic.enabled": "true",
        "mapreduce.outputcommitter.factory.scheme.s3a": "org.apache.hadoop.fs.s3a.commit.S3ACommitterFactory",
        "mapreduce.fileoutputcommitter.algorithm.version": "2",
    }
    check_conf({f"spark.hadoop.{name}": value for name, value in conf.items()})
    assert not caplog.messages


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("spark.hadoop.fs.s3a.connection.maximum", "tunes Hadoop's Java client"),
        ("spark.hadoop.fs.s3a.bucket.logs.fast.upload", "tunes Hadoop's Java client"),
        ("spark.hadoop.fs.s3a.committer.threads", "its own commit protocol"),
        ("spark.hadoop.fs.s3a.committer.staging.conflict-mode", "the save mode"),
        ("spark.hadoop.parquet.block.size", "file formats"),
        ("spark.hadoop.my.own.key", "is not a Sparkish setting"),
        ("spark.files.useFetchCache", "between Spark's JVMs"),
    ],
)
def test_ignored_key_causes_a_warning_with_its_reason(caplog, key, expected):
    check_conf({key: "1"})
    (message,) = caplog.messages
    assert message.startswith(key) and expected in message


@pytest.mark.parametrize(
    ("name", "url"),
    [("fs.s3.customAWSCredentialsProvider", "s3://bucket/a"), ("dfs.replication", "hdfs://localhost/a")],
)
def test_an_unsupported_key_of_one_scheme_is_an_error_only_for_that_scheme(caplog, name, url):
    conf = {f"spark.hadoop.{name}": "SECRET", "spark.hadoop.fs.s3a.bucket.b.endpoint": "127.0.0.1"}
    check_conf(conf)
    assert "URL is an error" in caplog.text
    assert resolve_url("s3a://bucket/a", conf)[1] == "bucket/a"
    with pytest.raises(SettingError, match=f"spark.hadoop.{name} is not supported") as error:
        resolve_url(url, conf)
    assert "SECRET" not in f"{error.value}{caplog.text}"


def test_default_keys_of_managed_clusters_do_not_prevent_s3_access():
    values = {
        "fs.s3.impl": "com.amazon.ws.emr.hadoop.fs.EmrFileSystem",
        "fs.s3.getObject.initialSocketTimeoutMilliseconds": "2000",
        "fs.s3.maxRetries": "20",
        "fs.lakefs.impl": "io.lakefs.LakeFSFileSystem",
        "fs.gs.implicit.dir.repair.enable": "false",
        "mapreduce.output.fs.optimized.committer.enabled": "true",
        "mapreduce.fileoutputcommitter.algorithm.version.emr_internal_use_only.EmrFileSystem": "2",
        "fs.s3n.awsAccessKeyId": "key",
        "fs.s3a.change.detection.mode": "none",
        "fs.azure": "org.apache.hadoop.fs.azure.NativeAzureFileSystem",
        "mapred.output.committer.class": "org.apache.hadoop.mapred.DirectOutputCommitter",
        "io.compression.codecs": "com.hadoop.compression.lzo.LzoCodec",
    }
    conf = {f"spark.hadoop.{name}": value for name, value in values.items()}
    check_conf(conf)
    assert resolve_url("s3://bucket/a", conf)[1] == "bucket/a"
