"""Finds the modules in a script's directory that the script imports, by static analysis.

`sparkish submit` sends only these, because that directory may be a home directory with many unrelated files.
"""

import ast
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path


def find_imported_files(script_path: Path) -> list[Path]:
    """Return the files that `script_path` imports directly or transitively, relative to its directory.

    An imported package is included whole. Raise SyntaxError only if the script itself cannot be parsed.
    """
    root = script_path.parent
    relative_paths: set[Path] = set()
    visited_names: set[str] = set()
    pending_names = set(_parse_imported_names(script_path))
    while pending_names:
        module_name = pending_names.pop()
        visited_names.add(module_name)
        for path in _list_module_files(module_name, root):
            relative_paths.add(path.relative_to(root))
            if path.suffix != ".py":
                continue
            try:
                pending_names |= set(_parse_imported_names(path)) - visited_names
            except SyntaxError:
                # A newer Python in the pods may accept the file, and needs the modules that it imports.
                pending_names |= set(_match_imported_names(path)) - visited_names
    return sorted(relative_paths)


def find_outside_packages(script_path: Path) -> list[Path]:
    """Return the project's packages that `script_path` imports, and that are not entries of its directory.

    They are searched beside the top-level package that contains the script, and in `src`.
    """
    root = import_root = script_path.parent
    while (import_root / "__init__.py").is_file() and import_root != import_root.parent:
        import_root = import_root.parent
    return [
        directory / name
        for name in sorted(set(_parse_imported_names(script_path)))
        for directory in (import_root, root / "src")
        if (directory / name / "__init__.py").is_file() and not _list_module_files(name, root)
    ]


def iter_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, sorted, except dotfiles and `__pycache__`. Follow symlinks."""
    for parent, subdirectory_names, file_names in os.walk(directory, onerror=_raise_error, followlinks=True):
        # A symlink to an ancestor would make the walk infinite.
        ancestors = {ancestor.resolve() for ancestor in (Path(parent), *Path(parent).parents)}
        subdirectory_names[:] = sorted(
            name
            for name in subdirectory_names
            if _is_visible(name) and Path(parent, name).resolve() not in ancestors
        )
        paths = (Path(parent, name) for name in sorted(file_names) if _is_visible(name))
        yield from filter(Path.is_file, paths)


def _raise_error(error: OSError) -> None:
    """Raise `error`. By default `os.walk` skips an unreadable directory, and its files would be missing."""
    raise error


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _list_module_files(module_name: str, root: Path) -> list[Path]:
    """Return the files under `root` that provide the top-level `module_name`, with Python's precedence."""
    package_directory, module_path = root / module_name, root / f"{module_name}.py"
    if (package_directory / "__init__.py").is_file():
        return list(iter_visible_files(package_directory))
    if module_path.is_file():
        return [module_path]
    if module_name in sys.stdlib_module_names or not package_directory.is_dir():
        return []
    # A namespace package. It may also be a data directory of the same name, so only its modules are included.
    return [path for path in iter_visible_files(package_directory) if path.suffix == ".py"]


def _parse_imported_names(path: Path) -> Iterator[str]:
    """Yield the top-level module name of every absolute import in the file at `path`."""
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _match_imported_names(path: Path) -> Iterator[str]:
    """Approximate `_parse_imported_names` with a regular expression, for a file that cannot be parsed."""
    source = path.read_text("utf-8-sig", errors="replace")
    for match in re.finditer(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", source, re.MULTILINE):
        yield from re.findall(r"(?:^|,) *(\w+)", match[1] or match[2])
