"""Only the scheduler deletes cache and shuffle blocks: it alone knows whether a job still reads them."""

import ast
from pathlib import Path

import sparkish

PACKAGE_DIRECTORY = Path(sparkish.__file__).parent


def find_users(*names):
    """Return the modules of `sparkish` whose expressions refer to any of `names`."""
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if any(name in path.read_text() for name in names)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if (isinstance(node, ast.Name) and node.id in names)
        or (isinstance(node, ast.Attribute) and node.attr in names)
    }


def test_only_the_scheduler_backend_builds_delete_messages():
    expected_modules = {"driver/scheduler_backend.py", "wire/executor_protocol.py"}
    assert find_users("DeleteBlocks", "DeleteBlockGroup") == expected_modules


def test_only_the_scheduler_calls_the_delete_methods():
    assert {module.split("/")[0] for module in find_users("delete_blocks", "delete_storage")} == {"scheduler"}
