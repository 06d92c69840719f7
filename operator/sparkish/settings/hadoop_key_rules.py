"""Classifies the `spark.hadoop.*` and `spark.files.*` keys that have no `Setting`: accept, warn or reject.

In a namespace that controls storage, a key that no rule lists is an error, since it may change results,
security or placement. For a file system that has no supported keys, the error is raised at its first use.
Patterns omit `spark.hadoop.`, and are compiled only if such a key is set.
"""

import re

from sparkish.settings.setting import SettingError

# `.HOST` or `.CONTAINER.HOST`, which limits a key to one account or container.
_AZURE_ACCOUNT_SUFFIX = r"((\.[^.]+){1,2}\.(dfs|blob)\..+)?"
_AZURE_PACKAGE = r"org\.apache\.hadoop\.fs\.azure(bfs)?\.(\w+\.)?"
_GCS_PREFIX = r"(fs\.gs|google\.cloud)"

# Key pattern to value pattern. A matching value is applied by the storage layer, or is Sparkish's behaviour.
_ACCEPTED_VALUES = {
    rf"fs\.azure\.(account\.key|sas\.fixed\.token){_AZURE_ACCOUNT_SUFFIX}": ".*",
    r"fs\.azure\.sas\.[^.]+\.[^.]+\.(dfs|blob)\..+": ".*",
    rf"fs\.azure\.account\.auth\.type{_AZURE_ACCOUNT_SUFFIX}": "SharedKey|OAuth|SAS",
    rf"fs\.azure\.account\.oauth\.provider\.type{_AZURE_ACCOUNT_SUFFIX}": (
        rf"{_AZURE_PACKAGE}(ClientCreds|Msi|WorkloadIdentity)TokenProvider"
    ),
    rf"fs\.azure\.sas\.token\.provider\.type{_AZURE_ACCOUNT_SUFFIX}": (
        rf"{_AZURE_PACKAGE}FixedSASTokenProvider"
    ),
    rf"fs\.azure\.account\.keyprovider{_AZURE_ACCOUNT_SUFFIX}": rf"{_AZURE_PACKAGE}SimpleKeyProvider",
    rf"fs\.azure\.account\.oauth2\.(msi\.(tenant|authority)|token\.file){_AZURE_ACCOUNT_SUFFIX}": ".*",
    rf"fs\.azure\.account\.oauth2\.msi\.endpoint{_AZURE_ACCOUNT_SUFFIX}": (
        r"|http://169\.254\.169\.254/metadata/identity/oauth2/token"
    ),
    rf"fs\.azure\.abfs\.endpoint{_AZURE_ACCOUNT_SUFFIX}": ".*",
    rf"fs\.azure\.account\.oauth2\.client\.(id|secret|endpoint){_AZURE_ACCOUNT_SUFFIX}": ".*",
    r"fs\.azure\.always\.use\.https": "true|false",
    r"fs\.azure\.(secure\.mode|createRemoteFileSystemDuringInitialization)": "false",
    r"fs\.gs\.(project\.id|storage\.root\.url)": ".*",
    r"fs\.gs\.storage\.service\.path": "/?storage/v1/?",
    rf"{_GCS_PREFIX}\.auth\.service\.account\.(json\.keyfile|email|private\.key(\.id)?)": ".*",
    rf"{_GCS_PREFIX}\.token\.server\.url": ".*",
    rf"{_GCS_PREFIX}\.auth\.(service\.account|null)\.enable": "true|false",
    rf"{_GCS_PREFIX}\.auth\.type": (
        "SERVICE_ACCOUNT_JSON_KEYFILE|APPLICATION_DEFAULT|COMPUTE_ENGINE|UNAUTHENTICATED"
    ),
    r"fs\.((AbstractFileSystem\.)?\w+\.impl|azure)": (
        r"(org\.apache\.hadoop\.(fs|hdfs)|com\.google\.cloud\.hadoop\.fs\.gcs|com\.amazon\.ws\.emr)\..+"
    ),
    r"fs\.s3a\.(endpoint\.fips|accesspoint\.required|access\.grants\.enabled)": "false",
    r"fs\.s3a\.(cross\.region\.access\.enabled|create\.conditional\.enabled)": "true",
    r"fs\.s3a\.signing-algorithm": "|AWSS3V4SignerType|AWS4SignerType",
    r"fs\.s3a\.(delegation\.token\.binding|custom\.signers|proxy\.(domain|workstation))": "",
    r"fs\.s3a\.change\.detection\.source": "etag",
    r"fs\.s3a\.change\.detection\.mode": "server|client",
    r"fs\.s3a\.multipart\.uploads\.enabled": "true",
    r"fs\.s3n?\.(awsAccessKeyId|awsSecretAccessKey|endpoint)": ".*",
    # These choose among Hadoop's committers, whose output is that of Sparkish's own protocol.
    r"fs\.s3a\.committer\.name": "file|directory|partitioned|magic",
    r"fs\.s3a\.committer\.magic\.enabled": "true|false",
    r"fs\.s3a\.committer\.staging\.conflict-mode": "append",
    r"fs\.s3a\.committer\.staging\.(tmp\.path|unique-filenames)": ".*",
    r"mapreduce\.outputcommitter\.factory\.scheme\.\w+": r"org\.apache\.hadoop\..+",
    r"mapreduce\.fileoutputcommitter\.algorithm\.version": "1|2",
    r"fs\.s3\.(enableServerSideEncryption|cse\.enabled|useRequesterPaysHeader)": "false",
    r"hadoop\.security\.authorization": "false",
    r"fs\.s3a\.multipart\.purge": "false",
    r"(fs\.s3a|hadoop)\.security\.credential\.provider\.path": "",
    r"hadoop\.security\.authentication": "simple",
    r"io\.skip\.checksum\.errors": "false",
    r"io\.compression\.codecs": (
        r"((org\.apache\.hadoop\.io\.compress|com\.hadoop\.compression\.lzo|nl\.basjes\.hadoop\.io\.compress)"
        r"\.\w+[\s,]*)*"
    ),
    r"(mapreduce\.input\.linerecordreader\.line|mapred\.linerecordreader)\.maxlength": "2147483647",
    r"mapreduce\.input\.fileinputformat\.input\.dir\.nonrecursive\.ignore\.subdirs": "false",
    r"mapred\.output\.committer\.class": r"org\.apache\.hadoop\.mapred\.(Direct)?(File)?OutputCommitter",
    r"spark\.files\.overwrite": "false",
}

# The patterns of ignored keys, by the reason that they have no effect.
_IGNORED_KEYS = {
    "it tunes Hadoop's Java client, which Sparkish does not use": (
        r"fs\.s3a\.connection\.(maximum|timeout|ttl|keepalive|idle\.time|expect\.continue|\w+\.timeout)",
        r"fs\.s3a\.(threads|retry|attempts|socket|paging|readahead|prefetch|vectored|fast\.upload)(\..+)?",
        r"fs\.s3a\.(audit|metrics|s3guard|metadatastore|select|directory\.marker|analytics)\..+",
        r"fs\.s3a\.(max\.total\.tasks|executor\.capacity|buffer\.dir|bucket\.probe|list\.version)",
        r"fs\.s3a\.multipart\.(size|threshold|purge\.age)",
        r"fs\.s3a\.((experimental\.)?input\.fadvise|input\.stream\.type|input\.async\.drain\.threshold)",
        r"fs\.s3a\.(multiobjectdelete\.enable|bulk\.delete\.page\.size|etag\.checksum\.enabled)",
        r"fs\.s3a\.(user\.agent\.prefix|ssl\.channel\.mode|downgrade\.syncable\.exceptions)",
        r"fs\.s3a\.(create\.performance|performance\.flags|change\.detection\.version\.required)",
        r"fs\.azure\.(io|read|write|readahead|readaheadqueue|data\.blocks|user\.agent|selfthrottling)\..+",
        r"fs\.azure\.(buffer\.dir|enable\.(readahead|autothrottling|flush)|(rename|delete)\.threads)",
        rf"fs\.azure\.account\.hns\.enabled{_AZURE_ACCOUNT_SUFFIX}",
        r"fs\.gs\.(http|batch|outputstream|performance\.cache|rewrite|list|glob|metadata\.cache)\..+",
        r"fs\.gs\.inputstream\.(fadvise|inplace\.seek\.limit|min\.range\.request\.size|buffer\.size)",
        r"fs\.gs\.(max\.requests\.per\.batch|status\.parallel\.enable|application\.name\.suffix)",
        r"fs\.(\w+\.impl\.disable\.cache|automatic\.close|creation\.parallel\.count|iostatistics\..+)",
        r"dfs\.client\.(read|socket|retry|hedged|block\.write|mmap|cache)\b.*",
        r"io\.(file\.buffer\.size|native\.lib\.available|compression\.codec\.\w+\.(buffersize|library))",
        r"mapreduce\.input\.fileinputformat\.list-status\.num-threads",
        r"ipc\.client\.(connect|connection|idlethreshold|ping|rpc-timeout|tcpnodelay)\b.*",
        r"fs\.s3\.(max(Retries|Connections)|sleepTimeSeconds|buffer\.dir|(getObject|consistent|aimd)\b.*)",
        r"io\.(serializations|compression\.codec\.lzo\.class)",
        r"fs\.s3a\.(fast\.buffer\.size|(max|core)\.threads|experimental\.fadvise|checksum\.validation)",
        r"fs\.(gs|azure)\.block\.size|fs\.azure\.enable\.append\.support",
        r"fs\.gs\.(implicit\.dir\..+|system\.bucket|reported\.permissions|inputstream\.fast\.fail\..+)",
        r"io\.sort\..+|io\.compression\.codec\.snappy\.native|ipc\.maximum\..+",
        r"cloneConf",
    ),
    "the save mode and spark.sql.sources.partitionOverwriteMode decide what happens to existing files": (
        r"fs\.s3a\.committer\.staging\.conflict-mode",
    ),
    "it tunes Hadoop's output committers, and Sparkish has its own commit protocol": (
        r"fs\.s3a\.committer\..+",
        r"mapreduce\.fileoutputcommitter\.(algorithm\.version.*|(task\.)?cleanup.+|failures\.attempts)",
        r"mapreduce\.output\.fs\.optimized\.committer\.enabled",
        r"mapreduce\.(outputcommitter\.factory|manifest\.committer)\..+",
    ),
    "it tunes Hadoop's compressors, and Sparkish uses each codec's default level": (
        r"io\.compression\.codec\.zstd\.level|zlib\.compress\.(level|strategy)|bzip2\.compress\..+",
    ),
    "it applies to Hadoop file formats that Sparkish does not read or write": (
        r"mapreduce\.output\.(basename|textoutputformat\.separator|fileoutputformat\.compress\.type)",
        r"mapred\.(output\.compression\.type|textoutputformat\.separator)",
        r"mapreduce\.input\.(lineinputformat|keyvaluelinerecordreader)\..+",
        r"io\.(seqfile|mapfile)\..+|(parquet|orc|avro)\..+",
    ),
    "an object that changes during a read is always an error": (r"fs\.s3a\.change\.detection\.mode",),
    "Hadoop has no such key either. Use spark.hadoop.fs.s3a.endpoint.region": (r"fs\.s3a\.(aws\.)?region",),
    "deletes by Spark's RDD API do not use Hadoop's trash either": (r"fs\.trash\..+",),
    "it tunes the transfer of files between Spark's JVMs, and Sparkish has none": (
        r"spark\.files\.(useFetchCache|fetchTimeout|io\..+)",
    ),
    "each application's files go to a new directory, where there is nothing to overwrite": (
        r"spark\.files\.overwrite",
    ),
}

_STORAGE_NAMESPACES = (
    r"(fs|dfs|io|ipc|ssl|textinputformat|google\.cloud|hadoop\.(security|rpc|ssl|proxyuser|kerberos))\..+"
    r"|(mapreduce|mapred)\.(input|output|fileoutputcommitter|linerecordreader)\..+"
)
# The keys of one file system. Those of S3A, Azure, Google Cloud Storage and the local disk are excluded.
_SCHEME_KEYS = r"dfs\..+|fs\.(?!(s3a|azure|gs|file|local|permissions)\.)(?P<scheme>[a-z]\w*)\..+"


def has_rule(name: str) -> bool:
    """Return whether an accept rule or an ignore rule matches the Hadoop key `name`."""
    return _find_accepted_values(name) is not None or _find_ignore_reason(name) is not None


def classify_key(key: str, name: str, value: str, used_scheme: str = "") -> str | None:
    """Return the warning for `key`, or None if it needs none. `name` is its global Hadoop name.

    `used_scheme` is the scheme of a URL that is about to be opened. Raise `SettingError` for a rejected key.
    No message contains `value`, which may be a secret.
    """
    accepted_values = _find_accepted_values(name)
    if accepted_values is not None and re.fullmatch(accepted_values, value, re.IGNORECASE | re.DOTALL):
        return None
    if reason := _find_ignore_reason(name):
        return f"{key} has no effect: {reason}."
    if match := re.fullmatch(_SCHEME_KEYS, name):
        scheme = match["scheme"] or "hdfs"
        if used_scheme not in (scheme, f"web{scheme}"):
            return f"{key} is not supported, so any {scheme}:// URL is an error."
    if re.fullmatch(_STORAGE_NAMESPACES, name):
        subject = key if accepted_values is None else f"This value of {key}"
        raise SettingError(
            f"{subject} is not supported, and ignoring it could change results, security or where data is "
            "stored. Remove it. docs/storage.md lists the supported storage settings."
        )
    return f"{key} is not a Sparkish setting, and has no effect."


def _find_accepted_values(name: str) -> str | None:
    return next((values for pattern, values in _ACCEPTED_VALUES.items() if re.fullmatch(pattern, name)), None)


def _find_ignore_reason(name: str) -> str | None:
    for reason, patterns in _IGNORED_KEYS.items():
        if any(re.fullmatch(pattern, name) for pattern in patterns):
            return reason
    return None
