"""An app from `kubectl apply` to deletion, without infrastructure faults."""

import json

import yaml

from tests.checkout import ROOT
from tests.e2e.support.apps import ONE_EXECUTOR, App, list_children, wait_until_children_deleted
from tests.e2e.support.driver_scripts import (
    TWO_JOBS,
    TWO_JOBS_OUTPUT,
    build_script,
    resume_script,
    wait_until_paused,
)
from tests.polling import wait_until

REFERENCE_WORD_COUNT = """
import collections, glob
expected = collections.Counter()
# As in Spark, a name that starts with an underscore is hidden.
for path in glob.glob(paths[0].replace("*", "[!_]*")):
    with open(path, encoding="utf-8", errors="replace") as file:
        expected.update(file.read().split())
print("REFERENCE")
print(f"{expected.total()} words, {len(expected)} distinct")
for word, count in sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))[:10]:
    print(count, word)
with SparkContext() as second_context:
    wait_for_executors(second_context, 2)
    words = second_context.textFile(paths[0]).flatMap(str.split)
    assert words.map(lambda word: (word, 1)).reduceByKey(add).collectAsMap() == expected
"""


def test_word_count_example_counts_real_text_in_both_zones(kube):
    example = yaml.safe_load((ROOT / "examples" / "wordcount.yaml").read_text())
    example["spec"]["source"] = build_script(example["spec"]["source"] + REFERENCE_WORD_COUNT)
    example["spec"]["executor"]["cores"] = "100m"
    kube.apply_objects(example)
    app = App(kube, "wordcount")

    actual, expected = (part.strip().splitlines() for part in app.wait_for_output().split("REFERENCE"))

    assert set(expected[:11]) <= set(actual)
    assert int(expected[0].split()[0]) > 100_000
    status = app.status
    assert list(status["executors"]["byZone"].values()) == [1, 1]
    assert status["bytes"]["acrossZones"] > 0
    assert sum(status["tasks"]["byLocality"].values()) == status["tasks"]["succeeded"] > 0


def test_task_exception_fails_the_app_with_its_message_and_line(kube):
    source = """\
        from sparkish import SparkContext
        def parse_row(row):
            raise ValueError(f"bad row {row}")
        SparkContext().parallelize([7], 1).map(parse_row).collect()
        """
    app = App.submit(kube, source, executor=ONE_EXECUTOR)

    failure = app.wait_for_failure()

    assert failure["reason"] == "UncaughtException"
    assert "ValueError: bad row 7" in failure["message"]
    assert "line 3" in failure["message"]
    wait_until(lambda: not app.list_pods("executor"), "the executors to be deleted")
    assert "bad row 7" in app.read_logs()
    events = kube.run_kubectl("events", "--for", "sparkishapp/app").stdout
    assert "Running" in events
    assert "UncaughtException" in events


def test_running_app_has_no_api_token_and_deletion_cascades_to_its_children(kube):
    app = App.submit(kube, build_script("print(os.listdir('/var/run')); pause_at('x')"))
    wait_until_paused(app, "x")
    assert "secrets" not in app.read_logs()
    assert sorted(child.split("/")[0] for child in list_children(kube)) == [
        "Job",
        "Pod",
        "Pod",
        "Pod",
        "Secret",
    ]

    kube.run_kubectl("delete", "sparkishapp", app.name)

    wait_until_children_deleted(kube)


def test_special_characters_reach_the_driver_and_tasks_unchanged(kube):
    special_values = ["$(HOME)", "$$ ${X} `id`", "two\nlines\r\n", "'\" \\n", "", "--flag", "né 日本 🎉"]
    source = f"""
        import json
        sc = SparkContext()
        def read_variables(_=None):
            return [os.environ[f"SPECIAL{{n}}"] for n in range({len(special_values)})]
        in_task = sc.range(1).map(read_variables).first()
        setting = sc.getConf().get("my.key")
        print("OBSERVED", json.dumps([sys.argv[1:], read_variables(), in_task, setting, "$(HOME) $$"]))
        """
    app = App.submit(
        kube,
        build_script(source),
        arguments=special_values,
        env=[{"name": f"SPECIAL{n}", "value": value} for n, value in enumerate(special_values)],
        sparkConf={"my.key": special_values[1]},
        executor=ONE_EXECUTOR,
    )

    observed = json.loads(app.wait_for_output().partition("OBSERVED")[2].splitlines()[0])

    assert observed == [special_values, special_values, special_values, special_values[1], "$(HOME) $$"]


def test_kubectl_scale_adds_and_removes_executors_of_a_running_app(kube):
    app = App.submit(kube, build_script(TWO_JOBS), executor=ONE_EXECUTOR)
    app.wait_for_condition("ExecutorsReady")

    kube.run_kubectl("scale", "sparkishapp/app", "--replicas=2")
    wait_until_paused(app, "mapped")
    kube.run_kubectl("scale", "sparkishapp/app", "--replicas=1")
    wait_until(lambda: len(app.list_pods("executor")) == 1, "one executor to be deleted")
    resume_script(app, "mapped")

    assert TWO_JOBS_OUTPUT in app.wait_for_output()
    assert app.status["tasks"]["failed"] == 0


def test_suspend_stops_a_hung_script_and_keeps_its_log_and_resume_runs_the_edited_spec(kube):
    # `PyDLL` keeps the GIL, so no thread of the driver can handle a message from the operator.
    source = "import ctypes\nprint('paused at never')\nctypes.PyDLL(None).pause()"
    app = App.submit(kube, source, executor=ONE_EXECUTOR)
    wait_until_paused(app, "never")

    app.patch_spec(suspend=True)
    app.wait_for_condition("Suspended")
    wait_until(lambda: [pod["status"]["phase"] for pod in app.list_pods()] == ["Failed"], "the pods to stop")
    assert kube.run_sparkish("logs", "app").stdout == "paused at never\n"
    app.patch_spec(suspend=False, source="print('second')")

    assert "second" in app.wait_for_output()
    assert app.status["attempt"]["number"] == 2
    assert not app.status.get("failures")


def test_active_deadline_stops_the_program_and_keeps_its_log(kube):
    app = App.submit(kube, build_script("pause_at('never')"), executor=ONE_EXECUTOR, backoffLimit=3)
    wait_until_paused(app, "never")

    app.patch_spec(activeDeadlineSeconds=1)

    app.wait_for_reason("Failed", "DeadlineExceeded")
    wait_until(
        lambda: [pod["status"]["phase"] for pod in app.list_pods()] == ["Failed"],
        "the pods to terminate",
    )
    assert "activeDeadlineSeconds" in app.read_logs()
