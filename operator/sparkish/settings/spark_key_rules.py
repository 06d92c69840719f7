"""Classifies Spark's keys that have no `Setting`: accept, warn or reject. The first matching rule applies.

A key that would change results, security or placement is rejected. Any other ignored key causes a warning.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from sparkish.settings.builtin_libraries import has_only_builtin_libraries
from sparkish.settings.setting import SettingError


class Rule(NamedTuple):
    # "reject_query" fails only queries. RDD programs are unaffected, so the context starts with a warning.
    # `sparkish submit` writes a "translate" key into the spec, and fails for a "reject_submission" key. A
    # context warns of both, because Spark ignores them on a laptop and release 0.1.0 ran apps that have them.
    action: Literal["accept", "reject", "reject_query", "reject_submission", "translate", "warn"]
    # Glob patterns for the key without `spark.`, separated by whitespace. `ROLE` is `driver` or `executor`.
    # `pattern=a|b` accepts those values without a warning, because they match Sparkish's behaviour.
    patterns: str
    # For "warn", why the key has no effect. Otherwise the alternative.
    message: str


_TEMPLATE_FIELDS = "spec.driver.template or spec.executor.template"

RULES = (
    Rule(
        "accept",
        """authenticate authenticate.enableSaslEncryption network.crypto.enabled network.crypto.saslFallback
        network.sasl.serverAlwaysEncrypt ssl.rpc.enabled""",
        "Network connections always use mutual TLS.",
    ),
    Rule(
        "accept",
        "home app.startTime app.submitTime app.attempt.id executor.id",
        "They only describe the application.",
    ),
    Rule("accept", "databricks.delta.properties.defaults.*", "They are the properties of new Delta tables."),
    # Security
    Rule(
        "reject",
        "ssl.enabled=false ssl.ui.enabled=false",
        "Remove it. Network connections use mutual TLS with Sparkish's own certificates, except the web "
        "view, which serves HTTP on loopback: reach it with `sparkish ui`.",
    ),
    Rule(
        "warn",
        "ssl.*.enabled=false ssl.* authenticate.* network.crypto.* network.sasl.*",
        "connections between Sparkish's processes always use mutual TLS, with its own certificates.",
    ),
    Rule(
        "reject",
        "io.encryption.enabled=false",
        "Shuffle, cache and spill files are not encrypted. Use an encrypted disk for spark.local.dir, or "
        "for the nodes' ephemeral storage.",
    ),
    Rule(
        "reject",
        """acls.enable=false ui.acls.enable=false ui.filters= ui.allowFramingFrom ui.contentSecurityPolicy.*
        ui.strictTransportSecurity ui.xContentTypeOptions.enabled ui.xXssProtection""",
        "The web view has no users, filters or configurable headers. It listens on loopback: limit who may "
        "port-forward to the driver pod, or set spark.ui.enabled=false.",
    ),
    Rule(
        "warn",
        """io.encryption.* io.crypto.* admin.acls* modify.acls* ui.view.acls* user.groups.mapping
        org.apache.spark.ui.*""",
        "Spark uses it only with spark.io.encryption.enabled, spark.acls.enable or spark.ui.filters.",
    ),
    Rule(
        "reject",
        "redaction.string.regex= sql.redaction.string.regex=",
        "Messages of tasks' exceptions are not redacted. Redact them in the task.",
    ),
    Rule(
        "reject",
        """security.*.enabled=false security.* kerberos.* yarn.keytab yarn.principal
        yarn.access.*""",
        "There is no Kerberos login and no delegation token. Provide storage credentials through "
        "spec.serviceAccount or spec.env.",
    ),
    # Results
    Rule(
        "reject",
        "sql.files.ignoredPathSegmentRegex=^[._] sql.files.archive.reader.enabled=false",
        "Select the files with a glob, and read archives with sc.binaryFiles.",
    ),
    Rule(
        "reject",
        "hadoopRDD.ignoreEmptySplits=true",
        "An empty file never gets a partition. Use sc.wholeTextFiles to see it.",
    ),
    Rule(
        "reject",
        "remote api.mode=classic",
        "A session runs in the driver, and is not remote. Set spark.master.",
    ),
    Rule(
        "reject",
        "python.profile=false python.profile.memory=false python.profile.dump",
        "Use cProfile in your function, or py-spy.",
    ),
    Rule(
        "reject",
        "python.daemon.module=pyspark.daemon python.worker.module=pyspark.worker",
        "Workers cannot be replaced. Do the setup in a module that your tasks import.",
    ),
    Rule(
        "warn",
        "plugins= plugins.* extraListeners=",
        "there is no JVM to load these classes. Use sc.statusTracker() or spark.eventLog.dir.",
    ),
    Rule(
        "warn",
        "ROLE.extraLibraryPath=",
        "it is the library path of Spark's JVM. For Python, set LD_LIBRARY_PATH in spec.env, or export it.",
    ),
    Rule("reject", "executor.allowSparkContext=false", "Create the SparkContext on the driver only."),
    Rule(
        "reject",
        "barrier.sync.timeout=365d driver.timeout=0",
        "Use spec.activeDeadlineSeconds, or call sc.cancelJobGroup from a timer.",
    ),
    Rule("reject", "python.worker.killOnIdleTimeout=false", "Use spark.sparkish.task.timeout."),
    Rule(
        "warn",
        "python.worker.idleTimeoutSeconds=0 python.worker.tracebackDumpIntervalSeconds=0",
        "`sparkish status --stacks` shows a hung task's stack, and spark.sparkish.task.timeout retries it.",
    ),
    Rule("warn", "driver.supervise=false yarn.maxAppAttempts=1", "only spec.backoffLimit retries an app."),
    # Placement
    Rule(
        "reject",
        "ROLE.resourcesFile resources.discoveryPlugin",
        "Set spark.executor.resource.NAME.amount, and its discoveryScript if the addresses are not indexes.",
    ),
    Rule(
        "warn",
        "scheduler.minRegisteredResourcesRatio=0|0.0",
        "tasks start on the first executor. To wait for more, poll sc.statusTracker().getExecutorInfos().",
    ),
    Rule(
        "reject",
        "scheduler.executorTaskBlacklistTime=0 scheduler.executorTaskExcludeOnFailureTime=0",
        "Use spark.excludeOnFailure.enabled and spark.excludeOnFailure.timeout.",
    ),
    Rule(
        "reject",
        "excludeOnFailure.killExcludedExecutors.decommission=false",
        "Use spark.excludeOnFailure.killExcludedExecutors alone.",
    ),
    Rule(
        "warn",
        "driver.port=0 blockManager.port=0 driver.blockManager.port=0",
        "the system chooses the ports. Allow any TCP port between the driver and its executors.",
    ),
    Rule(
        "reject",
        """shuffle.manager=sort|tungsten-sort shuffle.sort.io.plugin.class
        storage.decommission.fallbackStorage.path""",
        "Blocks stay on executors' disks. Use spark.local.dir or spec.executor.disk, and rdd.checkpoint().",
    ),
    Rule(
        "reject",
        "yarn.*.nodeLabelExpression yarn.exclude.nodes yarn.*.resource.*",
        "There is no YARN. Use spec.nodeSelector or spec.executor.template.",
    ),
    Rule(
        "reject",
        "yarn.dist.files yarn.dist.archives yarn.dist.pyFiles",
        "Use spark.files, spark.archives or spark.submit.pyFiles.",
    ),
    Rule("warn", "yarn.appMasterEnv.*", "Spark uses it only on YARN. Use spec.env."),
    Rule(
        "warn", "yarn.ROLE.memoryOverhead", "Spark uses it only on YARN. Use spark.executor.memoryOverhead."
    ),
    # Pods. `manifest/kubernetes_keys.py` translates keys before they reach these rules.
    Rule("translate", "kubernetes.driverEnv.*", "Use spec.env."),
    Rule(
        "translate",
        "kubernetes.ROLE.secretKeyRef.* kubernetes.ROLE.secrets.*",
        "Use spec.env or spec.envFrom, or spec.volumes with spec.volumeMounts.",
    ),
    Rule(
        "translate",
        "kubernetes.ROLE.volumes.*.*.* kubernetes.local.dirs.tmpfs=false",
        "Use spec.volumes with spec.volumeMounts.",
    ),
    Rule(
        "translate",
        "kubernetes.node.selector.* kubernetes.ROLE.node.selector.*",
        f"Use spec.nodeSelector, or {_TEMPLATE_FIELDS}.",
    ),
    Rule(
        "translate",
        """kubernetes.ROLE.label.* kubernetes.ROLE.annotation.* kubernetes.ROLE.podTemplateFile
        kubernetes.ROLE.podTemplateContainerName kubernetes.scheduler.name kubernetes.ROLE.scheduler.name
        kubernetes.securityContext.allowPrivilegeEscalation=false
        kubernetes.ROLE.securityContext.allowPrivilegeEscalation=false
        kubernetes.executor.terminationGracePeriodSeconds""",
        f"Use {_TEMPLATE_FIELDS}.",
    ),
    Rule("translate", "kubernetes.container.image kubernetes.ROLE.container.image", "Use spec.image."),
    Rule("translate", "kubernetes.container.image.pullPolicy", "Use spec.imagePullPolicy."),
    Rule("translate", "kubernetes.container.image.pullSecrets", "Use spec.imagePullSecrets."),
    Rule("translate", "kubernetes.authenticate.ROLE.serviceAccountName", "Use spec.serviceAccount."),
    Rule(
        "translate",
        "kubernetes.ROLE.request.cores kubernetes.ROLE.limit.cores",
        "Use coreRequest and coreLimit, in spec.driver or spec.executor.",
    ),
    Rule(
        "translate",
        """ROLE.memoryOverhead ROLE.memoryOverheadFactor ROLE.minMemoryOverhead
        kubernetes.memoryOverheadFactor memory.offHeap.enabled=false memory.offHeap.size=0""",
        "Include it in spec.driver.memory or spec.executor.memory, which cover all of a pod's processes.",
    ),
    Rule("translate", "kubernetes.namespace", "In a manifest, use metadata.namespace."),
    Rule(
        "translate",
        "kubernetes.context kubernetes.file.upload.path kubernetes.submission.waitAppCompletion",
        "It configures the command, so pass it with --conf, or use --context, --staging-url or --detach.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.kerberos.*",
        "There is no Kerberos login. Provide storage credentials through spec.serviceAccount or spec.env.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.authenticate.* kubernetes.driver.master kubernetes.trust.certificates=false",
        "Remove it: the driver does not call the Kubernetes API, and `sparkish submit` uses your kubeconfig.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.hadoop.configMapName",
        "Hadoop's XML files are not read. Set their properties as spark.hadoop.* keys.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.driver.pod.name kubernetes.driver.resourceNamePrefix",
        "Pods are named after the app. Read status.driverPod, or select by the label sparkish.io/app-name.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.driver.service.label.* kubernetes.driver.service.annotation.*",
        "The driver has no Service. Create one that selects the labels sparkish.io/app-name and "
        "sparkish.io/role.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.ROLE.pod.featureSteps= kubernetes.ROLE.pod.excludedFeatureSteps=",
        f"There is no JVM to run feature steps. Make their changes in {_TEMPLATE_FIELDS}.",
    ),
    Rule(
        "reject_submission",
        """kubernetes.decommission.script kubernetes.executor.decommissionLabel*
        kubernetes.executor.podDeletionCost""",
        "An executor migrates its blocks when its pod is deleted. A template can add a preStop hook.",
    ),
    Rule(
        "reject_submission",
        """kubernetes.executor.rollInterval=0|0s kubernetes.executor.resizeInterval=0|0s
        kubernetes.executor.pvc.resizeInterval=0""",
        "Executors are not restarted or resized periodically. Size spec.executor for the peak usage.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.driver.annotateExitException=false",
        "Read the exception in the message of the app's Failed condition.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.pyspark.pythonVersion=3 kubernetes.resource.type=python",
        "Only Python 3 programs run. The image selects the interpreter.",
    ),
    Rule(
        "warn",
        """kubernetes.allocation.* kubernetes.*Timeout kubernetes.*Interval kubernetes.*Polling*
        kubernetes.*GracePeriod kubernetes.report.interval kubernetes.configMap.maxSize
        kubernetes.executor.missingPodDetectDelta kubernetes.*deleteOnTermination=true
        kubernetes.executor.podNamePrefix kubernetes.submitInDriver kubernetes.executor.checkAllContainers
        kubernetes.executor.disableConfigMap kubernetes.executor.enableApi* kubernetes.executor.useDriverPodIP
        kubernetes.executor.rollPolicy kubernetes.executor.minTasksPerExecutorBeforeRolling
        kubernetes.executor.*resizeFactor kubernetes.executor.*resizeThreshold
        kubernetes.driver.service.ipFamil* kubernetes.driver.service.publishNotReadyAddresses
        kubernetes.driver.*PersistentVolumeClaim kubernetes.legacy.useReadWriteOnceAccessMode=true""",
        "it tunes Spark's pod allocator, and in Sparkish the operator creates, connects and deletes pods.",
    ),
    Rule(
        "reject_submission",
        "kubernetes.*",
        f"Check its spelling, or describe the pods in {_TEMPLATE_FIELDS}.",
    ),
    # No effect on results, security or placement
    Rule("warn", "scheduler.pool jobGroup.id job.*", "it is a local property. Use sc.setLocalProperty."),
    Rule("warn", "driver.cores", "only `sparkish submit --conf` and spec.driver.cores size a driver pod."),
    Rule(
        "warn",
        """decommission.enabled=true storage.decommission.enabled=true
        storage.decommission.*Blocks.enabled=true storage.decommission.* executor.decommission.*
        stage.ignoreDecommissionFetchFailure=true""",
        "a decommissioned executor always migrates its blocks to a peer, and its loss never counts against "
        "a stage.",
    ),
    Rule(
        "warn",
        """shuffle.service.enabled=false shuffle.push.enabled=false shuffle.service.* shuffle.push.*
        dynamicAllocation.shuffleTracking.enabled=true""",
        "executors always serve their own shuffle files, and dynamic allocation tracks those.",
    ),
    Rule(
        "warn",
        "cleaner.referenceTracking.cleanCheckpoints=false",
        "checkpoint files remain until you delete them.",
    ),
    Rule(
        "warn",
        "task.reaper.enabled=true task.reaper.* python.task.killTimeout",
        "killing a task always kills its process immediately.",
    ),
    # DataFrames and SQL
    Rule(
        "accept",
        """sql.execution.arrow.enabled sql.execution.arrow.pyspark.enabled
        sql.execution.arrow.*fallback.enabled""",
        "Conversions to and from pandas always use Arrow.",
    ),
    Rule("accept", "sql.*avro.datetimeRebaseModeIn*", "Reading or writing Avro is an error."),
    Rule("accept", "sql.catalog.*", "A catalog's keys are checked when a query first uses the catalog."),
    Rule(
        "warn",
        "sql.catalogImplementation=in-memory sql.hive.* sql.legacy.createHiveTableByDefault=false",
        "there is no Hive metastore. The names of the tables in `spark_catalog` end with the app.",
    ),
    Rule(
        "warn",
        "sql.extensions= sql.sources.commitProtocolClass sql.parquet.output.committer.class",
        "there is no JVM to load these classes. Those of Delta, Iceberg and Spark's committers are built in, "
        "and cause no warning.",
    ),
    Rule(
        "warn",
        "jars= jars.packages= ROLE.extraClassPath=",
        "there is no JVM to load these libraries. Delta, Iceberg, the S3, Azure and Google Cloud Storage "
        "connectors and the supported JDBC drivers are built in, and cause no warning.",
    ),
    Rule(
        "reject",
        "delta.logStore.*",
        "Delta commits use the store's conditional writes, which do not exclude writers that use another "
        "lock, such as DynamoDB. Delta's own log store classes are accepted.",
    ),
    Rule(
        "reject_query",
        """sql.legacy.ctePrecedencePolicy=corrected sql.legacy.followThreeValuedLogicInArrayExists=true
        sql.legacy.literal.pickMinimumPrecision=true
        sql.legacy.execution.pandas.groupedMap.assignColumnsByName=true
        sql.legacy.histogramNumericPropagateInputType=true sql.legacy.viewSchema*=true
        sql.legacy.*=false sql.ansi.*=false
        sql.parser.escapedStringLiterals=false sql.parser.quotedRegexColumnNames=false
        sql.function.*AsString=false sql.timestampType=timestamp_ltz sql.timeType.enabled=false
        sql.timestampNanosTypes.enabled=false sql.decimalOperations.allowPrecisionLoss=true
        sql.charAsVarchar=false sql.preserveCharVarcharTypeInfo=false sql.binaryOutputStyle
        sql.chunkBase64String.enabled=true sql.icu.caseMappings.enabled=true sql.groupByAliases=true
        sql.*ByOrdinal=true sql.retainGroupColumns=true sql.crossJoin.enabled=true
        sql.lateralColumnAlias.enableImplicitResolution=true sql.stableDerivedColumnAlias.enabled=false
        sql.globalTempDatabase=global_temp sql.runSQLOnFiles=true sql.restrictedMode.enabled=false
        sql.csv.parser.columnPruning.enabled=true sql.json.enablePartialResults=true
        sql.json.enableExactStringParsing=true sql.files.ignoreInvalidPartitionPaths=false
        sql.parquet.int96AsTimestamp=true sql.parquet.int96TimestampConversion=false
        sql.parquet.inferTimestampNTZ.enabled=true sql.parquet.fieldId.read.enabled=false
        sql.parquet.writeLegacyFormat=false sql.execution.arrow.useLargeVarTypes=false
        sql.execution.pythonUDF.pandas.*=false sql.pyspark.toJSON.returnDataFrame=false""",
        "Queries have only the default behaviour of Spark 4.3. Remove the key.",
    ),
    Rule("warn", "sql.* connect.*", "it tunes Spark's own optimizer, execution or diagnostics."),
    Rule(
        "warn",
        "databricks.delta.*",
        "it is not among the Delta settings that Sparkish supports, so its default applies.",
    ),
    Rule(
        "warn",
        "databricks.* streaming.* kafka.* graphx.* ml.* r.* sparkr.* pipelines.*",
        "it configures a Spark library that Sparkish does not have.",
    ),
    Rule("warn", "yarn.* mesos.*", "it configures a cluster manager that Sparkish does not use."),
    Rule(
        "warn",
        "deploy.* master.* worker.* dead.worker.* history.* standalone.*",
        "it configures Spark's own master, worker or history server.",
    ),
    Rule(
        "warn",
        """ui.killEnabled=false eventLog.compress=false eventLog.rolling.enabled=false logConf=false
        port.maxRetries=16 ui.* eventLog.* metrics.* ROLE.metrics.* ROLE.log* log.* appStateStore.*
        taskMetrics.* executor.processTreeMetrics.* executor.syncLogLevel.* executor.python.*""",
        "it configures Spark's own UI, logs or metrics.",
    ),
    Rule(
        "warn",
        """jars.* ROLE.*ClassPath* ROLE.*JavaOptions ROLE.limitActiveProcessorCount.* submit.*
        serializer* kryo* memory.* unsafe.* buffer.* io.* rpc.* network.* file.transferTo diskStore.* block.*
        broadcast.* shuffle.* reducer.* storage.* cleaner.* rdd.* checkpoint.* task.maxDirectResultSize
        shutdown.timeout executor.heartbeat.* executor.isolatedSessionCache.* executor.killOnFatalError.*
        scheduler.listenerbus.* python.worker.faulthandler.enabled=true python.use.daemon=true python.*""",
        "it tunes Spark's JVM, and Sparkish has none.",
    ),
    Rule(
        "warn",
        "scheduler.* speculation.efficiency.* locality.wait.legacy* dynamicAllocation.sustained*",
        "it tunes a part of Spark's scheduler that Sparkish does not have.",
    ),
)

# `(glob, accepted_values, rule)` for each pattern of each rule, with `ROLE` expanded.
_PATTERNS = [
    (f"spark.{pattern}".replace("ROLE", role), values.split("|") if has_values else [], rule)
    for rule in RULES
    for pattern, has_values, values in (entry.partition("=") for entry in rule.patterns.split())
    for role in (("driver", "executor") if "ROLE" in pattern else ("",))
]
_POD_ACTIONS = ("reject_submission", "translate")
_NO_MATCH: tuple[str, list[str], Rule] = ("", [], Rule("warn", "", ""))


def classify_key(
    key: str,
    value: str,
    supported_keys: Iterable[str],
    is_for_query: bool = False,
    is_for_submission: bool = False,
) -> str | None:
    """Return the warning for `key`, if any, or raise `SettingError`.

    `supported_keys` are candidates for correcting a misspelling. No message contains `value`, which may be a
    secret.
    """
    pattern, accepted_values, rule = _find_rule(key)
    if rule.action == "accept" or value.strip().lower() in accepted_values:
        return None
    if has_only_builtin_libraries(key, value):
        return None
    condition = f" unless it is {accepted_values[0] or 'empty'}" if accepted_values else ""
    if (
        rule.action == "reject"
        or (rule.action == "reject_query" and is_for_query)
        or (rule.action in _POD_ACTIONS and is_for_submission)
    ):
        raise SettingError(f"{key} is not supported{condition}. {rule.message}")
    if rule.action == "reject_query":
        return f"{key} makes DataFrame calls fail{condition}. {rule.message}"
    if rule.action == "translate":
        return f"{key} has no effect here: only `sparkish submit` applies it. {rule.message}"
    if rule.action == "reject_submission":
        return f"{key} has no effect, and `sparkish submit` rejects it{condition}. {rule.message}"
    # A wildcard also matches a misspelling, for which the rule's message would be wrong.
    if key != pattern and (intended_key := _find_similar_key(key, supported_keys)):
        return f"{key} is not a Sparkish setting, and has no effect. Did you mean {intended_key}?"
    if not pattern:
        return f"{key} is not a Sparkish setting, and has no effect."
    return f"{key} has no effect: {rule.message}"


def list_pod_keys(conf: Mapping[str, str]) -> list[str]:
    """Return the keys of `conf` that would change Spark's pods, and have no effect in a context."""
    matches = ((key, value.strip().lower(), *_find_rule(key)[1:]) for key, value in conf.items())
    return [
        key
        for key, value, accepted_values, rule in matches
        if rule.action in _POD_ACTIONS and value not in accepted_values
    ]


def _find_rule(key: str) -> tuple[str, list[str], Rule]:
    return next((entry for entry in _PATTERNS if _matches_pattern(key, entry[0])), _NO_MATCH)


def _matches_pattern(key: str, pattern: str) -> bool:
    # The prefix test saves compiling every pattern, which would take milliseconds.
    return key.startswith(pattern.partition("*")[0]) and fnmatchcase(key, pattern)


def _find_similar_key(key: str, supported_keys: Iterable[str]) -> str | None:
    """Return the supported, accepted or rejected key that `key` probably misspells."""
    from difflib import get_close_matches

    significant_keys = (
        pattern for pattern, _, rule in _PATTERNS if rule.action != "warn" and "*" not in pattern
    )
    candidates = {candidate.lower(): candidate for candidate in (*significant_keys, *supported_keys)}
    matches = get_close_matches(key.strip().lower(), candidates, n=1, cutoff=0.92)
    return candidates[matches[0]] if matches else None
