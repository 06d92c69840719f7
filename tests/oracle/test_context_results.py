# ruff: noqa: E501
"""The context, files and shared variables return the same results as PySpark's. Each line is a case."""

import pytest

from tests.oracle.test_rdd_results import evaluate_case

HELPERS = """
import gzip, pathlib, shutil, threading, time
os.makedirs(directory)
def write_file(name, content):
    path = pathlib.Path(directory, name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return str(path)
def collect_with_relative_urls(rdd):
    return sorted((url.replace(directory, ""), content) for url, content in rdd.collect())
def list_without_checksums(path):
    return sorted(name for name in os.listdir(path) if not name.endswith(".crc"))
def run_in_task(function):
    return sc.parallelize([0], 1).map(lambda _: function()).first()
def write_edge_case_files():
    for name, content in {"_SUCCESS": b"", ".a.crc": b"x", "a b.txt": b"a\\nb\\r\\nc\\rd", "e": b"", "latin": b"caf\\xe9\\n", "z.gz": gzip.compress(b"g\\n", mtime=0)}.items():
        write_file("in/" + name, content)
    return directory + "/in"
"""

RESULT_CASES = r"""
path = write_file("a", b"".join(b"%d\n" % n for n in range(10))); [collect_partitions(sc.textFile(path, n)) for n in (None, 1, 3, 4, 7, 30)]
path = write_file("a", "\ufeffé\r\n\r\n€\rb\x0b\x85\n\r\nlast".encode()); [collect_partitions(sc.textFile(path, n)) for n in (1, 2, 5, 9, 30)]
path = write_file("a", b"x" * 300_000 + b"\r\ny\n" * 50_000); [[len(partition) for partition in collect_partitions(sc.textFile(path, n))] for n in (2, 7)]
paths = ",".join(write_file(name, name.encode() * size + b"\n") for name, size in [("b", 30), ("a", 2), ("c", 9)]); collect_partitions(sc.textFile(paths, 4))
sorted(collect_partitions(sc.textFile(write_edge_case_files()))), sorted(sc.textFile(write_edge_case_files() + "/{a*,[^a-k]*}").collect())
collect_partitions(sc.textFile(write_file("a", b"x\ny\n"), use_unicode=False)), collect_partitions(sc.textFile(write_file("e", b"")))
collect_with_relative_urls(sc.wholeTextFiles(write_edge_case_files())), collect_with_relative_urls(sc.binaryFiles(write_edge_case_files())), [(type(url), text) for url, text in sc.wholeTextFiles(write_file("a", b"x"), use_unicode=False).collect()]
[write_file(f"in/{n}", b"x" * 10) for n in range(7)]; [[len(partition) for partition in collect_partitions(read(directory + "/in", n))] for n in (None, 1, 3, 20) for read in (sc.wholeTextFiles, sc.binaryFiles)]
collect_partitions(sc.binaryRecords(write_file("a", b"0123456789ab"), 4))
sc.parallelize([1, b"x", "é", None, (1, "a")], 7).saveAsTextFile(directory + "/o"); [(name, pathlib.Path(directory, "o", name).read_bytes()) for name in list_without_checksums(directory + "/o")[1:]]
[words.saveAsTextFile(f"{directory}/{codec}", f"org.apache.hadoop.io.compress.{codec}Codec") for codec in ("Gzip", "BZip2", "Default")]; [list_without_checksums(f"{directory}/{codec}") for codec in list_without_checksums(directory)], sorted(sc.textFile(directory + "/*").collect())
pairs.saveAsPickleFile(directory + "/o", 3); list_without_checksums(directory + "/o"), sorted(collect_partitions(sc.pickleFile(directory + "/o", 5)))
total = sc.accumulator(1); numbers.foreach(total.add); total += 2; total.value, str(total)
param = type("Join", (library.AccumulatorParam,), {"zero": lambda self, value: set(), "addInPlace": lambda self, a, b: a | b})(); values = sc.accumulator({-1}, param); numbers.foreach(lambda n: values.add({n % 3})); sorted(values.value)
table = {1: 2}; broadcast = sc.broadcast(table); table[3] = 4; broadcast.unpersist(); broadcast.value, run_in_task(lambda: broadcast.value), broadcast.destroy()
broadcast = sc.broadcast(0); broadcast.dump([1], open(directory + "/a", "wb")); broadcast.load_from_path(directory + "/a"), broadcast.load(open(directory + "/a", "rb"))
sc.addFile(write_file("oracle.txt", b"x")); get_path = library.SparkFiles.get; run_in_task(lambda: open(get_path("oracle.txt")).read()), open(library.SparkFiles.getRootDirectory() + "/oracle.txt").read(), [url.replace(directory, "") for url in sc.listFiles if "oracle.txt" in url]
sc.addPyFile(write_file("oracle_module.py", b"X = 1")); run_in_task(lambda: __import__("oracle_module").X)
write_file("in/a", b"x"); sc.addArchive(shutil.make_archive(directory + "/oracle", "zip", directory + "/in") + "#named"); get_path = library.SparkFiles.get; run_in_task(lambda: os.listdir(get_path("named"))), [url.replace(directory, "") for url in sc.listArchives]
sc.setLocalProperty("k", "v"); get_context = library.TaskContext.get; values = run_in_task(lambda: (get_context().partitionId(), get_context().attemptNumber(), get_context().cpus(), get_context().cpuAmount(), get_context().resources(), get_context().getLocalProperty("k"), type(get_context().stageId()), type(get_context().taskAttemptId()))); sc.setLocalProperty("k", None); values, get_context(), sc.getLocalProperty("k")
get_context = library.BarrierTaskContext.get; sc.range(2, numSlices=2).barrier().mapPartitions(lambda _: [(get_context().barrier(), get_context().allGather(str(get_context().partitionId())), len(get_context().getTaskInfos()))]).collect()
context_class = library.TaskContext; sc.range(2, numSlices=2).map(lambda _: (context_class().partitionId(), context_class() is context_class.get(), type(context_class()).__name__)).collect()
context_class = library.TaskContext; sc.range(2, numSlices=2).barrier().mapPartitions(lambda _: [(type(context_class.get()).__name__, context_class.get().allGather("a"), context_class().partitionId())]).collect()
rdd, local_rdd = numbers.map(str), numbers.map(str); was_checkpointed = rdd.is_checkpointed; rdd.checkpoint(); local_rdd.localCheckpoint(); was_checkpointed, rdd.is_checkpointed, rdd.isCheckpointed(), rdd.count(), rdd.is_checkpointed, rdd.map(str).is_checkpointed, local_rdd.count(), local_rdd.is_checkpointed, rdd.has_resource_profile
sorted(name for name in "appName environment master profiler_collector pythonExec pythonVer serializer sparkHome".split() if hasattr(sc, name)), sc.profiler_collector, sc.pythonVer
conf = library.SparkConf(False).setAll([("spark.my.secret", "x"), ("spark.url", "a?token=1"), ("spark.a", "1")]); conf.toDebugString()
sc.addJobTag("a"); sc.addJobTag("b"); sc.removeJobTag("a"); tags = sc.getJobTags(); sc.clearJobTags(); tags, sc.getJobTags()
sc.setJobGroup("g", "description", True); sc.setJobDescription("other"); sc.setInterruptOnCancel(False); values = []; record_properties = lambda: values.append([sc.getLocalProperty("spark." + key) for key in ("jobGroup.id", "job.description", "job.interruptOnCancel")]); [(thread.start(), thread.join()) for thread in (threading.Thread(target=record_properties), library.InheritableThread(record_properties))]; values
sc.setJobGroup("status", ""); numbers.count(); time.sleep(1); tracker = sc.statusTracker(); (job,) = map(tracker.getJobInfo, tracker.getJobIdsForGroup("status")); stage = tracker.getStageInfo(job.stageIds[0]); job.status, stage.currentAttemptId, stage[3:], tracker.getActiveJobsIds(), tracker.getActiveStageIds(), tracker.getJobInfo(10**6), [info.numRunningTasks for info in tracker.getExecutorInfos()]
sc.cancelJobGroup("none"), sc.cancelJobsWithTag("none"), sc.cancelAllJobs(), numbers.count()
repr(sc), sc.defaultParallelism, sc.defaultMinPartitions, sc.resources, sc.uiWebUrl, sc.sparkUser(), type(sc.startTime), type(sc.applicationId), type(sc.version), library.SparkContext.getOrCreate() is sc, sc.getConf().get("spark.master")
sc.setSystemProperty("oracle", "1"); sc.getSystemProperty("oracle"), sc.getSystemProperty("none"), sc.setLogLevel("off")
sc.setCheckpointDir(directory); os.path.dirname(sc.getCheckpointDir()).replace(directory, "")
conf = library.SparkConf(False).set("b", True).setIfMissing("b", 1).setAll([("a", 1)]).setMaster("m").setAppName("n").setSparkHome("h").setExecutorEnv("X", "1"); sorted(conf.getAll()), conf.toDebugString(), conf.contains("a"), conf.get("c"), conf.get("c", "d")
""".strip().splitlines()

ERROR_CASES = r"""
sc.textFile(directory + "/nope*").count()
write_file("in/a", b"x"); os.mkdir(directory + "/in/sub"); sc.textFile(directory + "/in").count()
sc.binaryRecords(write_file("a", b"12345"), 2).count()
numbers.saveAsTextFile(directory)
sc.addFile(directory)
sc.accumulator([])
total = sc.accumulator(0); run_in_task(lambda: total.value)
broadcast = sc.broadcast(0); broadcast.destroy(); run_in_task(lambda: broadcast.value)
library.BarrierTaskContext.get()
library.SparkContext("local", "second")
sc.addJobTag("a,b")
""".strip().splitlines()


@pytest.mark.parametrize("case", RESULT_CASES)
def test_the_result_equals_that_of_pyspark(engines, tmp_path, case):
    expected, actual = (evaluate_case(HELPERS + case, *engine, tmp_path) for engine in engines)
    assert actual == expected


@pytest.mark.parametrize("case", ERROR_CASES)
def test_raises_where_pyspark_raises(engines, tmp_path, case):
    for engine in engines:
        with pytest.raises(Exception) as raised:
            evaluate_case(HELPERS + case, *engine, tmp_path)
        assert not isinstance(raised.value, (NameError, SyntaxError, AttributeError))
