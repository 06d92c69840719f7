"""The driver's `logging` configuration applies in tasks."""

import subprocess
import sys
import textwrap

PREAMBLE = """
import logging
from sparkish import SparkContext
sc = SparkContext("local[1]")
log = logging.getLogger("job")

def run_task(function):
    sc.range(1, numSlices=1).foreach(lambda _: function())
"""


def get_logged_lines(tmp_path, source):
    path = tmp_path / "job.py"
    path.write_text(PREAMBLE + textwrap.dedent(source))
    process = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    return [line for line in process.stderr.splitlines() if "message" in line]


def test_levels_and_format_follow_the_driver(tmp_path):
    source = """
        run_task(lambda: log.info("message before the configuration"))
        logging.basicConfig(level=logging.INFO, format="{levelname}|{name}|{message}", style="{")
        run_task(lambda: (log.info("message 1"), log.debug("hidden message"), logging.info("message 2")))
        log.setLevel(logging.DEBUG)
        run_task(lambda: (log.debug("message 3"), logging.debug("hidden message")))
        log.setLevel(logging.NOTSET)
        run_task(lambda: log.debug("hidden message"))
        logging.disable(logging.INFO)
        run_task(lambda: (log.info("hidden message"), log.warning("message 4")))
    """
    assert get_logged_lines(tmp_path, source) == [
        "INFO|job|message 1",
        "INFO|root|message 2",
        "DEBUG|job|message 3",
        "WARNING|job|message 4",
    ]


def test_a_named_loggers_handler_formatter_and_filter_apply(tmp_path):
    source = """
        class UpperFormatter(logging.Formatter):
            def format(self, record):
                return "message " + record.getMessage().upper()

        handler = logging.StreamHandler()
        handler.setFormatter(UpperFormatter())
        handler.addFilter(lambda record: "private" not in record.getMessage())
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        run_task(lambda: (log.info("public"), log.info("private")))
    """
    assert get_logged_lines(tmp_path, source) == ["message PUBLIC"]


def test_a_handler_that_a_module_adds_at_import_is_not_duplicated(tmp_path):
    (tmp_path / "helper.py").write_text(
        "import logging\n"
        "log = logging.getLogger('helper')\n"
        "log.addHandler(logging.StreamHandler())\n"
        "def warn():\n"
        "    log.warning('message')\n"
    )
    assert get_logged_lines(tmp_path, "import helper; run_task(helper.warn)") == ["message"]


def test_a_task_can_still_configure_logging_itself(tmp_path):
    source = """
        logging.basicConfig(level=logging.INFO, filename="driver.log", format="driver %(message)s")
        run_task(lambda: log.info("message 1"))
        options = {"level": logging.DEBUG, "format": "task %(message)s"}
        run_task(lambda: (logging.basicConfig(**options), log.debug("message 2")))
    """
    assert get_logged_lines(tmp_path, source) == ["driver message 1", "task message 2"]


def test_a_formatter_that_cannot_be_pickled_does_not_fail_the_job(tmp_path):
    source = """
        import threading
        logging.basicConfig(level=logging.INFO)
        logging.root.handlers[0].formatter.lock = threading.Lock()
        run_task(lambda: log.info("message"))
    """
    assert get_logged_lines(tmp_path, source) == ["message"]


def test_a_task_adds_its_handlers_to_a_logger_that_has_none(tmp_path):
    source = """
        def get_logger():
            if not log.handlers and not log.hasHandlers():
                log.addHandler(logging.StreamHandler())
                log.addHandler(logging.FileHandler("job.log"))
            return log

        get_logger()
        run_task(lambda: get_logger().warning("message"))
    """
    assert get_logged_lines(tmp_path, source) == ["message"]
    assert (tmp_path / "job.log").read_text() == "message\n"


def test_a_named_loggers_file_handler_prints_each_record_once(tmp_path):
    source = """
        import logging.config
        logging.config.dictConfig({
            "version": 1,
            "handlers": {"file": {"class": "logging.FileHandler", "filename": "job.log"}},
            "loggers": {"job": {"level": "INFO", "handlers": ["file"]}},
        })
        run_task(lambda: log.info("message 1"))
        logging.basicConfig(format="root %(message)s")
        run_task(lambda: log.info("message 2"))
    """
    assert get_logged_lines(tmp_path, source) == ["message 1", "root message 2"]


def test_a_filter_that_needs_the_drivers_state_does_not_fail_the_job(tmp_path):
    (tmp_path / "helper.py").write_text(
        "state = {}\ndef add_run_id(record):\n    record.run_id = state['run_id']\n    return True\n"
    )
    source = """
        import helper
        helper.state["run_id"] = 7
        logging.basicConfig(format="%(run_id)s %(message)s")
        logging.root.handlers[0].addFilter(helper.add_run_id)
        log.addFilter(helper.add_run_id)
        run_task(lambda: log.warning("message"))
    """
    assert get_logged_lines(tmp_path, source) == ["WARNING:job:message"]
