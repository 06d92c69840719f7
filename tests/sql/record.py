"""Records real PySpark's answers for new and changed cases. `oracle.py` says how PySpark is started."""

import argparse
from pathlib import Path

from tests.sql.golden import read_answers, write_answers
from tests.sql.harness import CASES_DIRECTORY, find_case_modules, load_cases
from tests.sql.oracle import fetch_answers


def record_modules(module_paths, is_forced, is_verbose):
    cases = {path: load_cases(path) for path in module_paths}
    answers = {path: {} if is_forced else read_answers(path) for path in module_paths}
    missing_cases = {
        (path, case.digest): case
        for path in module_paths
        for case in cases[path]
        if not case.options.is_refused and case.digest not in answers[path]
    }
    try:
        results = fetch_answers(missing_cases) if missing_cases else []
        for ((path, digest), case), (case_answers, details) in zip(
            missing_cases.items(), results, strict=True
        ):
            answers[path][digest] = case_answers
            if is_verbose:
                print(case.name, "=>", *case_answers)
            elif all("error" in answer for answer in case_answers):
                # A mistake in a case would otherwise be recorded unnoticed.
                message = next(line for line in [*details[0].split("\n"), "?"] if line[:1].strip())
                print(f"Spark rejects {case.name:.100} => {case_answers[0]['error'][0]}: {message:.160}")
    finally:
        for path in module_paths:
            write_answers(path, cases[path], answers[path])
    print(f"Recorded {len(missing_cases)} of {sum(map(len, cases.values()))} cases.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, default=[CASES_DIRECTORY], help="modules or directories"
    )
    parser.add_argument("--force", action="store_true", help="also record the cases that have an answer")
    parser.add_argument("--verbose", "-v", action="store_true", help="print each recorded answer")
    arguments = parser.parse_args()
    module_paths = [module for path in arguments.paths for module in find_case_modules(path.resolve())]
    record_modules(module_paths, arguments.force, arguments.verbose)


if __name__ == "__main__":
    main()
