"""Selects the files in a script's directory that are uploaded with it, although no option names them."""

import ast
import fnmatch
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sparkish.cli.submission.secret_files import is_key_file, may_hold_secret
from sparkish.launch.import_scanner import find_imported_files, find_outside_packages

_MODULE_SUFFIXES = (".py", ".pyi", ".pyc", ".so")
_MAX_REFERENCED_BYTES = 256 << 10


@dataclass
class Project:
    """The selected files, relative to `root`, without the script."""

    root: Path
    modules: list[Path] = field(default_factory=list)
    # The other files in the imported packages, except key files whose names are not in the code.
    package_data: list[Path] = field(default_factory=list)
    # The files outside packages whose names are in the code or the script's arguments.
    referenced_files: list[Path] = field(default_factory=list)
    # Why each file or directory that the program may need was not selected.
    exclusion_reasons: dict[Path, str] = field(default_factory=dict)
    # The absolute paths of the imported packages that are not entries of `root`.
    outside_packages: list[Path] = field(default_factory=list)
    # The arguments that name a file relative to the working directory, but none relative to `root`.
    outside_arguments: list[Path] = field(default_factory=list)


def scan_project(script_path: Path, arguments: Sequence[str]) -> Project:
    """Return the project of the script at the absolute `script_path`. Raise SyntaxError for the script."""
    root = script_path.parent
    project = Project(root)
    imported_paths = find_imported_files(script_path)
    project.modules = [path for path in imported_paths if _is_module(path)]
    sources = [script_path, *(root / path for path in project.modules if path.suffix == ".py")]
    patterns = {pattern for source in sources for pattern in _iter_string_patterns(source)}
    argument_values = {argument.rpartition("=")[2] for argument in arguments}
    patterns |= argument_values
    project.outside_packages = find_outside_packages(script_path)
    project.outside_arguments = [
        path
        for path in sorted(map(Path, argument_values))
        if os.path.isfile(path) and not os.path.exists(root / path) and os.pardir not in path.parts
    ]
    name_patterns = {name for pattern in patterns for name in pattern.split("/")}
    for path in imported_paths:
        if _is_module(path):
            continue
        if path.name in name_patterns or not is_key_file(root / path):
            project.package_data.append(path)
        else:
            project.exclusion_reasons[path] = "it may hold a secret"

    referenced_paths = {path.relative_to(root) for path in _find_referenced_files(root, name_patterns)}
    referenced_paths -= {*imported_paths, Path(script_path.name)}
    ignored_paths = _find_git_ignored_paths(root, referenced_paths)
    project.exclusion_reasons |= dict.fromkeys(sorted(ignored_paths), "git ignores it")
    project.referenced_files = _filter_referenced_files(project, sorted(referenced_paths - ignored_paths))
    return project


def _is_module(path: Path) -> bool:
    # A versioned shared library, such as `libgfortran.so.5`, belongs to an extension module.
    return path.suffix in _MODULE_SUFFIXES or ".so" in path.suffixes


def _filter_referenced_files(project: Project, paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without secrets and within the size limit, and record the exclusions in `project`.

    A directory without modules is kept or excluded whole, so that a program never reads part of a data set.
    """
    module_directories = {Path(), *(parent for module in project.modules for parent in module.parents)}
    groups = defaultdict(list)
    for path in paths:
        ancestors = (*reversed(path.parents), path)
        groups[next(ancestor for ancestor in ancestors if ancestor not in module_directories)].append(path)
    sizes = {group: sum((project.root / path).stat().st_size for path in groups[group]) for group in groups}
    selected_paths, remaining_bytes = [], _MAX_REFERENCED_BYTES
    for group in sorted(groups, key=sizes.__getitem__):
        if sizes[group] > remaining_bytes:
            project.exclusion_reasons[group] = f"it has {sizes[group] >> 10:,} KiB"
            continue
        remaining_bytes -= sizes[group]
        for path in groups[group]:
            if may_hold_secret(project.root, path):
                project.exclusion_reasons[path] = "it may hold a secret"
            else:
                selected_paths.append(path)
    return sorted(selected_paths)


def _iter_string_patterns(source_path: Path) -> Iterator[str]:
    """Yield each string literal in a module as a glob pattern. An f-string has `*` for each field."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source_path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
            elif isinstance(node, ast.JoinedStr):
                yield "".join(
                    str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values
                )


def _find_referenced_files(root: Path, name_patterns: set[str]) -> Iterator[Path]:
    """Yield the visible files under `root` for which each component of the path is in `name_patterns`.

    A wildcard needs an extension, and matches only in a subdirectory, since `root` may be a home directory.
    """
    wildcards = [
        pattern for pattern in name_patterns if "*" in pattern and os.path.splitext(pattern)[1][1:].isalnum()
    ]
    for parent, directory_names, file_names in os.walk(root):
        directory_names[:] = (name for name in directory_names if name in name_patterns and name[0] != ".")
        names = name_patterns.intersection(file_names)
        if Path(parent) != root:
            names.update(*(fnmatch.filter(file_names, wildcard) for wildcard in wildcards))
        paths = (Path(parent, name) for name in names if name[0] != ".")
        yield from (path for path in paths if path.is_file() and os.access(path, os.R_OK))


def _find_git_ignored_paths(root: Path, paths: set[Path]) -> set[Path]:
    """Return those of `paths` that git ignores: none, if `root` is not in a repository."""
    if not paths or not shutil.which("git"):
        return set()
    result = subprocess.run(
        ["git", "check-ignore", "-z", "--stdin"],
        cwd=root,
        input=b"\0".join(map(os.fsencode, paths)),
        capture_output=True,
    )
    return {Path(os.fsdecode(name)) for name in result.stdout.split(b"\0") if name}
