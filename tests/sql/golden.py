"""Reads and writes golden files, which hold Spark's answers for one case module each.

A line is `[digest, start of the case's name, answer]`, with a second answer if it differs with ANSI mode off.
"""

import json

from tests.sql.harness import CASES_DIRECTORY

GOLDEN_DIRECTORY = CASES_DIRECTORY.with_name("golden")


def get_golden_path(module_path):
    return GOLDEN_DIRECTORY / module_path.relative_to(CASES_DIRECTORY).with_suffix(".jsonl")


def read_answers(module_path):
    """Return the recorded answers of each case, by digest."""
    path = get_golden_path(module_path)
    lines = path.read_text().splitlines() if path.exists() else []
    return {digest: answers for digest, _, *answers in map(json.loads, lines)}


def write_answers(module_path, cases, answers_by_digest):
    """Write the answers of those `cases` that have one, and drop all others."""
    entries = {
        case.digest: [case.digest, case.name[:60], *answers_by_digest[case.digest]]
        for case in cases
        if case.digest in answers_by_digest and not case.options.is_refused
    }
    path = get_golden_path(module_path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries.values()))
