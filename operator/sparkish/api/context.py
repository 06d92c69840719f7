"""`SparkContext`: the entry point of a program, and the factory of its RDDs and shared variables.

The storage layer is imported inside the methods that use it, to keep start-up fast.
"""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar

from sparkish.api import shipping
from sparkish.api.broadcast import Broadcast
from sparkish.api.conf import SparkConf, system_properties
from sparkish.api.jobs import run_job
from sparkish.api.library_helpers import SPARK_VERSION
from sparkish.api.local_properties import LocalProperties, validate_job_tag
from sparkish.api.rdd import creation
from sparkish.api.rdd.rdd import RDD
from sparkish.api.rdd.union import build_union
from sparkish.api.serializers import CPickleSerializer
from sparkish.api.status import StatusTracker
from sparkish.compute.runtime import worker_state
from sparkish.compute.task.accumulators import Accumulator, AccumulatorParam, merge_updates
from sparkish.compute.task.log_config import LogConfigSender
from sparkish.errors import ClosureError, UnsupportedError, UsageError
from sparkish.model.lineage import DESCRIPTION_PROPERTY, GROUP_PROPERTY
from sparkish.model.resources import ResourceError
from sparkish.settings import context as settings
from sparkish.settings.defaults import add_default_source_notes
from sparkish.settings.interpreter import check_interpreter
from sparkish.settings.launch_context import launch_context
from sparkish.settings.registry import validate_conf, warn_once
from sparkish.settings.runtime import APP_NAME, EXECUTOR_ENV_PREFIX, MASTER, PYSPARK_ALIAS_KEY
from sparkish.settings.setting import SettingError
from sparkish.util.gc_pause import pause_gc_for_imports

if TYPE_CHECKING:
    from sparkish.api.rdd.files import StrPath
    from sparkish.api.runtime_config import JavaContext
    from sparkish.compute.task.resource_information import ResourceInformation
    from sparkish.driver.driver import Driver
    from sparkish.model.stacks import AppStacks
    from sparkish.status.store import AppStatusStore
    from sparkish.ui.views import AppViews

T = TypeVar("T")
U = TypeVar("U")

_INTERRUPT_PROPERTY = "spark.job.interruptOnCancel"
_HADOOP_ALTERNATIVE = (
    "Use textFile or binaryFiles, or read the files in tasks with a library such as pyarrow."
)


class SparkContext:
    """A running application with its executors. It stops at `stop()`, at the end of a `with`, or at exit.

    It delegates to a `Driver`, which runs the scheduler and the backend, a `FileShipper`, and the calling
    thread's `LocalProperties`. Any thread may use it, but only in the process that created it.

    A process has at most one active context. `_lock` serializes starting and stopping, and guards
    `_active_spark_context`.
    """

    PACKAGE_EXTENSIONS = shipping.PACKAGE_EXTENSIONS

    # The name is PySpark's, because scripts and libraries read this attribute.
    _active_spark_context: ClassVar[SparkContext | None] = None
    _lock: ClassVar[threading.RLock] = threading.RLock()

    # PySpark's value when profiling is disabled.
    profiler_collector = None

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: Sequence[str] | None = None,
        environment: Mapping[str, Any] | None = None,
        batchSize: int = 0,
        serializer: Any = None,
        conf: SparkConf | None = None,
        gateway: Any = None,
        jsc: Any = None,
        profiler_cls: Any = None,
        udf_profiler_cls: Any = None,
        memory_profiler_cls: Any = None,
    ) -> None:
        """Start the application. `master`, `appName`, `sparkHome` and `environment` override `conf`."""
        if gateway is not None or jsc is not None:
            raise UnsupportedError("gateway and jsc connect to a JVM. Omit them, and pass a master.")
        if profiler_cls or udf_profiler_cls or memory_profiler_cls:
            _raise_profiler_unsupported()
        if not isinstance(master, str | None):
            raise TypeError(f"master must be a str, not {type(master).__name__}. Pass settings as conf=...")
        if batchSize or serializer is not None:
            warn_once(
                "batchSize and serializer tune PySpark's connection to its JVM, and have no effect here."
            )
        requested_conf = _merge_conf(conf, master, appName, sparkHome, environment)
        check_interpreter(requested_conf)
        if worker_state.task:
            raise UsageError("A SparkContext can be created only in the driver, not inside a task.")
        self.serializer = CPickleSerializer() if serializer is None else serializer
        self.pythonExec = sys.executable
        self.pythonVer = f"{sys.version_info.major}.{sys.version_info.minor}"
        self._requested_settings = set(requested_conf.items())
        self._local_properties = LocalProperties()
        self._log_config_sender = LogConfigSender()
        self._checkpoint_directory: str | None = None
        # What the SQL sessions of this context share. The first of them creates it.
        self._shared_sql_state: Any = None
        self._is_stopped = False
        self._pid = os.getpid()
        with self._lock:
            if active_context := SparkContext._active_spark_context:
                raise ValueError(
                    f"Cannot run multiple SparkContexts at once; {active_context!r} is running. "
                    "Stop it first, or use SparkContext.getOrCreate()."
                )
            self._start_time_ms = time.time_ns() // 1_000_000
            # Remains readable after `stop()`. Code that needs a running driver uses `_driver`.
            self._unchecked_driver = driver = _start_driver(requested_conf)
            self._file_shipper = shipping.FileShipper(driver)
            self._status_tracker = StatusTracker(driver.conf, driver.status_store)
            self._conf = SparkConf(loadDefaults=False).setAll(driver.conf.items())
            self.master = MASTER.read(driver.conf)
            self.appName = APP_NAME.read(driver.conf)
            self.sparkHome = self._conf.get("spark.home")
            self.environment = _ExecutorEnvironment(
                (key.removeprefix(EXECUTOR_ENV_PREFIX), value)
                for key, value in self._conf.getAll()
                if key.startswith(EXECUTOR_ENV_PREFIX)
            )
            SparkContext._active_spark_context = self
            atexit.register(self.stop)
            try:
                self._apply_startup_settings(pyFiles or ())
            except BaseException:
                self.stop()
                raise

    # Lifecycle

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> SparkContext:
        """Return the active context, or else start one. Log a warning if `conf` cannot take effect."""
        with cls._lock:
            active_context = SparkContext._active_spark_context
            if active_context is None:
                return cls(conf=conf)
            if conf and (ignored_settings := set(conf.getAll()) - active_context._requested_settings):
                validate_conf(dict(ignored_settings))
                keys = ", ".join(sorted(key for key, _ in ignored_settings))
                warn_once(f"A SparkContext is running already, so these settings have no effect: {keys}")
            return active_context

    def stop(self) -> None:
        """Cancel running jobs, and remove the application's processes and scratch files.

        In a forked child this does nothing, because the parent owns the application.
        """
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._is_stopped = True
            try:
                self._unchecked_driver.stop()
            finally:
                if SparkContext._active_spark_context is self:
                    SparkContext._active_spark_context = None
            atexit.unregister(self.stop)
        self._file_shipper.remove_import_paths()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    def __reduce__(self) -> NoReturn:
        raise ClosureError(
            "A function or value that is sent to executors refers to the SparkContext, which only the driver "
            "can use. If it is a method, copy the attributes that it needs into local variables."
        )

    # Configuration and status

    @property
    def version(self) -> str:
        """The PySpark release whose API Sparkish implements."""
        return SPARK_VERSION

    @property
    def applicationId(self) -> str:
        """The application's unique id, which is also the setting `spark.app.id`."""
        return self._unchecked_driver.app_id

    @property
    def startTime(self) -> int:
        """The start time, in milliseconds since the epoch."""
        return self._start_time_ms

    @property
    def uiWebUrl(self) -> str | None:
        """The URL of the web view, or None if it is disabled."""
        return self._unchecked_driver.views.web_url

    @property
    def defaultParallelism(self) -> int:
        """`spark.default.parallelism`, or else the total number of executor cores."""
        return self._driver.default_parallelism

    @property
    def defaultMinPartitions(self) -> int:
        """The default of `minPartitions` in the methods that read files."""
        return min(self.defaultParallelism, 2)

    @property
    def resources(self) -> dict[str, ResourceInformation]:
        """The driver's devices of each resource in `spark.driver.resource.NAME.amount`, by name."""
        from sparkish.compute.task.resource_information import build_resource_information

        return build_resource_information(self._unchecked_driver.resource_addresses)

    def getConf(self) -> SparkConf:
        """Return a copy of the effective settings."""
        return SparkConf(loadDefaults=False).setAll(self._conf.getAll())

    def statusTracker(self) -> StatusTracker:
        """Return the tracker of running and recent jobs and stages."""
        return self._status_tracker

    def sparkUser(self) -> str:
        """Return `SPARK_USER`, or else the name of the process's user, or else its UID."""
        import getpass

        try:
            return os.environ.get("SPARK_USER") or getpass.getuser()
        except (KeyError, OSError):
            # A pod may run under a UID that has no name.
            return str(os.getuid())

    def setLogLevel(self, logLevel: str) -> None:
        """Set the level of the driver's `sparkish` logger."""
        logging.getLogger("sparkish").setLevel(settings.parse_log_level(logLevel))

    @classmethod
    def setSystemProperty(cls, key: str, value: str) -> None:
        """Set a process-wide property. A `spark.*` key becomes a default for contexts created later."""
        system_properties[key] = value

    @classmethod
    def getSystemProperty(cls, key: str) -> str | None:
        """Return the value from `setSystemProperty`, or None."""
        return system_properties.get(key)

    def setCheckpointDir(self, dirName: StrPath) -> None:
        """Write checkpoints to a new subdirectory of `dirName`, which every pod must be able to access.

        The checkpoints are not deleted when the application ends.
        """
        from sparkish.api.rdd import files

        self._checkpoint_directory = files.create_checkpoint_directory(self, dirName)

    def getCheckpointDir(self) -> str | None:
        """Return the URL of the subdirectory that `setCheckpointDir` created, or None."""
        return self._checkpoint_directory

    # Creating RDDs

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        """Return an RDD of the items of `c`, split in order into `numSlices` partitions."""
        return creation.parallelize_collection(self, c, numSlices)

    def range(
        self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None
    ) -> RDD[int]:
        """Return an RDD of `range(start, end, step)`, or of `range(0, start, step)` without `end`."""
        numbers = range(0, start, step) if end is None else range(start, end, step)
        return creation.parallelize_collection(self, numbers, numSlices)

    def makeRDD(self, items: Iterable[tuple[T, Sequence[str]]]) -> RDD[T]:
        """Return one partition per `(row, locations)` item, which prefers those nodes or zones."""
        return creation.parallelize_with_locations(self, items)

    def emptyRDD(self) -> RDD[Any]:
        """Return an RDD with no partitions."""
        return creation.create_empty_rdd(self)

    def union(self, rdds: Sequence[RDD[T]]) -> RDD[T]:
        """Return the concatenation of `rdds`, like `RDD.union`."""
        rdds = list(rdds)
        reference_rdd = rdds[0] if rdds and isinstance(rdds[0], RDD) else creation.create_empty_rdd(self)
        return build_union(reference_rdd, rdds)

    def textFile(self, name: StrPath, minPartitions: int | None = None, use_unicode: bool = True) -> RDD[str]:
        """Return the lines of a file, a directory, a glob, or a comma-separated list of those.

        The lines are bytes if `use_unicode` is false.
        """
        from sparkish.api.rdd import files

        return files.read_text_lines(self, name, minPartitions or self.defaultMinPartitions, use_unicode)

    def wholeTextFiles(
        self, path: StrPath, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD[tuple[str, str]]:
        """Return `(url, text)` for each file."""
        from sparkish.api.rdd import files

        return files.read_whole_text_files(
            self, path, minPartitions or self.defaultMinPartitions, use_unicode
        )

    def binaryFiles(self, path: StrPath, minPartitions: int | None = None) -> RDD[tuple[str, bytes]]:
        """Return `(url, data)` for each file, without decompressing it."""
        from sparkish.api.rdd import files

        return files.read_binary_files(self, path, minPartitions or self.defaultMinPartitions)

    def binaryRecords(self, path: StrPath, recordLength: int) -> RDD[bytes]:
        """Return the files' contents as records of `recordLength` bytes."""
        from sparkish.api.rdd import files

        return files.read_binary_records(self, path, recordLength)

    def pickleFile(self, name: StrPath, minPartitions: int | None = None) -> RDD[Any]:
        """Return the rows that `saveAsPickleFile` wrote. Unpickling runs code: read only trusted files."""
        from sparkish.api.rdd import files

        return files.read_pickle_files(self, name, minPartitions or self.defaultMinPartitions)

    # Shared variables

    def broadcast(self, value: T) -> Broadcast[T]:
        """Return a read-only snapshot of `value` that is sent to each executor once."""
        return Broadcast(self, value)

    def accumulator(self, value: T, accum_param: AccumulatorParam[T] | None = None) -> Accumulator[T]:
        """Return a variable that tasks add to and the driver reads. Numbers need no `accum_param`."""
        return Accumulator(value, accum_param, self._merge_accumulator_updates)

    # Shipping files

    @property
    def listFiles(self) -> list[str]:
        """The URLs added by `addFile` and `addPyFile`."""
        return self._file_shipper.file_urls

    @property
    def listArchives(self) -> list[str]:
        """The URLs added by `addArchive`."""
        return self._file_shipper.archive_urls

    def addFile(self, path: str | os.PathLike[str], recursive: bool = False) -> None:
        """Ship a file to every executor, for `SparkFiles.get(name)`. A directory needs `recursive`."""
        self._check_usable()
        self._file_shipper.add_file(os.fspath(path), recursive)

    def addPyFile(self, path: str | os.PathLike[str]) -> None:
        """Make a module, a package, or a zip or directory of them importable, in tasks and in the driver."""
        self._check_usable()
        self._file_shipper.add_py_file(os.fspath(path))

    def addArchive(self, path: str | os.PathLike[str]) -> None:
        """Ship a zip or tar file, extracted into a directory with its name or with the alias after `#`."""
        self._check_usable()
        self._file_shipper.add_archive(os.fspath(path))

    # Running, labelling and cancelling jobs

    def runJob(
        self,
        rdd: RDD[T],
        partitionFunc: Callable[[Iterable[T]], Iterable[U]],
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[U]:
        """Return the concatenated results of `partitionFunc` on `partitions`, by default on all of them.

        As in Spark, `allowLocal` has no effect.
        """
        return run_job(rdd, partitionFunc, partitions)

    def setLocalProperty(self, key: str, value: str | None) -> None:
        """Set a property of this thread's later jobs, such as `spark.scheduler.pool`. None removes it."""
        self._local_properties.set_property(key, value)

    def getLocalProperty(self, key: str) -> str | None:
        """Return this thread's value of `key`, or None."""
        return self._local_properties.values.get(key)

    def setJobDescription(self, value: str | None) -> None:
        """Set the description of this thread's later jobs."""
        self.setLocalProperty(DESCRIPTION_PROPERTY, value)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        """Assign this thread's later jobs to the group `groupId`, for `cancelJobGroup`."""
        self.setLocalProperty(GROUP_PROPERTY, groupId)
        self.setJobDescription(description)
        self.setInterruptOnCancel(interruptOnCancel)

    def setInterruptOnCancel(self, interruptOnCancel: bool) -> None:
        """Record the flag. As in PySpark, a cancelled task's Python process is killed regardless of it."""
        self.setLocalProperty(_INTERRUPT_PROPERTY, str(bool(interruptOnCancel)).lower())

    def addJobTag(self, tag: str) -> None:
        """Add `tag` to this thread's later jobs, for `cancelJobsWithTag`."""
        self._local_properties.set_tags(self.getJobTags() | {validate_job_tag(tag)})

    def removeJobTag(self, tag: str) -> None:
        """Remove `tag` from this thread's later jobs."""
        self._local_properties.set_tags(self.getJobTags() - {validate_job_tag(tag)})

    def clearJobTags(self) -> None:
        """Remove all tags from this thread's later jobs."""
        self._local_properties.set_tags(set())

    def getJobTags(self) -> set[str]:
        """Return this thread's job tags."""
        return self._local_properties.get_tags()

    def cancelJobGroup(self, groupId: str) -> None:
        """Cancel the group's running jobs: their tasks are killed, and they raise `JobCancelledError`."""
        self._driver.job_submitter.cancel_job_group(groupId)

    def cancelJobsWithTag(self, tag: str) -> None:
        """Cancel the running jobs that have `tag`."""
        self._driver.job_submitter.cancel_jobs_with_tag(validate_job_tag(tag))

    def cancelAllJobs(self) -> None:
        """Cancel all running jobs."""
        self._driver.job_submitter.cancel_all_jobs()

    # Features that need a JVM

    def sequenceFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop input formats."""
        _raise_hadoop_unsupported("sequenceFile", "Use saveAsPickleFile and pickleFile.")

    def hadoopFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop input formats."""
        _raise_hadoop_unsupported("hadoopFile")

    def hadoopRDD(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop input formats."""
        _raise_hadoop_unsupported("hadoopRDD")

    def newAPIHadoopFile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop input formats."""
        _raise_hadoop_unsupported("newAPIHadoopFile")

    def newAPIHadoopRDD(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise `UnsupportedError`: there are no Hadoop input formats."""
        _raise_hadoop_unsupported("newAPIHadoopRDD")

    def show_profiles(self) -> NoReturn:
        """Raise `UnsupportedError`: PySpark's profilers are not available."""
        _raise_profiler_unsupported()

    def dump_profiles(self, path: str) -> NoReturn:
        """Raise `UnsupportedError`: PySpark's profilers are not available."""
        _raise_profiler_unsupported()

    @property
    def _jsc(self) -> JavaContext:
        from sparkish.api.runtime_config import JavaContext

        return JavaContext(self)

    @property
    def _jvm(self) -> NoReturn:
        # AttributeError keeps `hasattr` and debuggers working.
        raise AttributeError(
            "There is no JVM behind this SparkContext. Use Python's logging for log4j, and fsspec for files."
        )

    _gateway = _jvm

    # Internal methods, shared with the other modules of `sparkish.api`

    @staticmethod
    def _get_active_context() -> SparkContext:
        if SparkContext._active_spark_context is None:
            raise UsageError("This call requires a running SparkContext, and there is none.")
        return SparkContext._active_spark_context

    @property
    def _driver(self) -> Driver:
        """The running driver. Raises `UsageError` after `stop()`, and in a forked process."""
        self._check_usable()
        return self._unchecked_driver

    def _check_usable(self) -> None:
        if self._is_stopped:
            raise UsageError("This SparkContext has been stopped. Create a new one, and new RDDs from it.")
        if os.getpid() != self._pid:
            raise UsageError("A SparkContext cannot be used from a forked process. Use threads instead.")

    def _apply_startup_settings(self, py_files: Sequence[str]) -> None:
        """Apply the log level and checkpoint directory, and ship the launcher's and the settings' files."""
        conf = self._driver.conf
        if (level := settings.LOG_LEVEL.read(conf)) is not None:
            logging.getLogger("sparkish").setLevel(level)
        if launch_context.module_root and launch_context.project_data_paths is not None:
            self._driver.files.add_project(launch_context.module_root, launch_context.project_data_paths)
        elif launch_context.module_root:
            self._driver.files.add_module_root(launch_context.module_root)
        expand_globs = self._file_shipper.expand_globs
        for path in expand_globs(*launch_context.py_files, *settings.PY_FILES.read(conf), *py_files):
            self.addPyFile(path)
        for path in expand_globs(*launch_context.files, *settings.FILES.read(conf)):
            self.addFile(path, recursive=True)
        for path in expand_globs(*settings.ARCHIVES.read(conf)):
            self.addArchive(path)
        if checkpoint_directory := settings.CHECKPOINT_DIR.read(conf):
            self.setCheckpointDir(checkpoint_directory)

    def _get_job_properties(self) -> Mapping[str, str]:
        """Return the properties of a job that the calling thread submits, with the logging configuration."""
        return self._log_config_sender.add_property(self._local_properties.values)

    def _merge_accumulator_updates(self) -> None:
        """Apply the finished tasks' updates to their accumulators. This also works after `stop()`."""
        merge_updates(self._unchecked_driver.drain_accumulator_updates)


class _ExecutorEnvironment(dict[str, str]):
    """The read-only `sc.environment`. A change raises, because PySpark would apply it to later tasks."""

    def _reject_change(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(
            "sc.environment is fixed when the context starts. Pass environment= to SparkContext, or set "
            "spark.executorEnv.NAME."
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_change

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _merge_conf(
    conf: SparkConf | None,
    master: str | None,
    app_name: str | None,
    spark_home: str | None,
    environment: Mapping[str, Any] | None,
) -> dict[str, str]:
    """Return the default settings, overridden by `conf`, and then by the other arguments that are set."""
    merged_conf = SparkConf().setAll(conf.getAll() if conf else ())
    overrides = {"spark.master": master, "spark.app.name": app_name, "spark.home": spark_home}
    merged_conf.setAll((key, value) for key, value in overrides.items() if value)
    merged_conf.setExecutorEnv(pairs=(environment or {}).items())
    if launch_context.has_pyspark_alias:
        merged_conf.set(PYSPARK_ALIAS_KEY, "true")
    return dict(merged_conf.getAll())


def _start_driver(conf: dict[str, str]) -> Driver:
    # Imported lazily: a worker imports this module whenever a task's module imports SparkContext.
    try:
        with pause_gc_for_imports():
            from sparkish.driver.driver import Driver

            return Driver(conf, _open_views)
    except (SettingError, ResourceError) as error:
        add_default_source_notes(error, conf)
        raise


def _open_views(
    conf: Mapping[str, str], status_store: AppStatusStore, collect_stacks: Callable[[], AppStacks]
) -> AppViews:
    """Open the progress output, event log and web view that `conf` enables."""
    from sparkish.ui.views import AppViews

    return AppViews(conf, status_store, collect_stacks)


def _raise_hadoop_unsupported(method_name: str, alternative: str = _HADOOP_ALTERNATIVE) -> NoReturn:
    raise UnsupportedError(f"{method_name} needs Hadoop and a JVM. {alternative}")


def _raise_profiler_unsupported() -> NoReturn:
    raise UnsupportedError(
        "PySpark's profilers hook into the workers of Spark's JVM. Use cProfile in your function, or py-spy."
    )
