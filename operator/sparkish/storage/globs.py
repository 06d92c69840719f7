"""Hadoop's input path syntax: comma lists, `{a,b}` alternatives, wildcards and backslash escapes."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from itertools import takewhile

from sparkish.storage.committed_view import CommittedView
from sparkish.storage.filesystem import FileStatus, LocalFileSystem, ReadableFileSystem
from sparkish.storage.output_layout import HIDDEN_PREFIXES
from sparkish.storage.urls import HTTP_SCHEMES, WILDCARD, split_url

_MAX_ALTERNATIVES = 100_000
_MAX_BRACE_DEPTH = 50


def split_comma_list(text: str) -> list[str]:
    """Split `text` at each comma that is neither escaped nor inside braces."""
    commas = [index for index, token, depth in _scan_delimiters(text) if token == "," and not depth]
    return [text[start + 1 : end] for start, end in zip([-1, *commas], [*commas, len(text)], strict=True)]


def expand_braces(pattern: str) -> list[str]:
    """Return the alternatives of `pattern`: `a{b,c}` expands to `ab` and `ac`."""
    # `prefixes` holds the expansions of `pattern[:expanded_length]`.
    prefixes, expanded_length, open_index = [""], 0, None
    for index, token, depth in _scan_delimiters(pattern):
        if token == "{" and not depth:
            open_index = index
        elif token == "}" and not depth and open_index is not None:
            alternatives: list[str] = []
            for item in split_comma_list(pattern[open_index + 1 : index]):
                alternatives += expand_braces(item)
                if len(prefixes) * len(alternatives) > _MAX_ALTERNATIVES:
                    raise ValueError(f"A path's braces cannot expand to over {_MAX_ALTERNATIVES:,} paths.")
            literal = pattern[expanded_length:open_index]
            prefixes = [prefix + literal + alternative for prefix in prefixes for alternative in alternatives]
            expanded_length, open_index = index + 1, None
    return [prefix + pattern[expanded_length:] for prefix in prefixes]


def _scan_delimiters(text: str) -> Iterator[tuple[int, str, int]]:
    """Yield `(index, token, depth)` for each comma, brace and escape. `depth` counts enclosing braces."""
    depth = 0
    for match in re.finditer(r"\\.|[{},]", text):
        if match[0] == "}" and depth:
            depth -= 1
        yield match.start(), match[0], depth
        if match[0] == "{":
            depth += 1
            if depth > _MAX_BRACE_DEPTH:
                raise ValueError(f"A path's braces cannot nest more than {_MAX_BRACE_DEPTH} deep.")


def escape_wildcards(path: str) -> str:
    """Return a pattern that matches only `path`."""
    return re.sub(r"[*?\[{}\\]", r"\\\g<0>", path)


def get_literal_prefix(pattern: str) -> str:
    """Return the leading components of `pattern` that have no wildcard or escape."""
    return "/".join(takewhile(lambda component: not re.search(r"[*?\[\\]", component), pattern.split("/")))


def find_matches(view: CommittedView, url: str, pattern: str, working_directory: str) -> list[FileStatus]:
    """Return the files and directories that match `pattern`, the absolute path to which `url` resolved."""
    filesystem = view.filesystem
    if split_url(url)[0] in HTTP_SCHEMES and "?" in pattern:
        # The `?` starts a query, and is not a wildcard.
        return _match_literally(filesystem, pattern)
    escaped_pattern = pattern
    is_relative = isinstance(filesystem, LocalFileSystem) and not url.startswith("/")
    if is_relative and working_directory and pattern.startswith(f"{working_directory}/"):
        # Wildcard characters in the working directory's name are not part of the user's pattern.
        escaped_pattern = glob.escape(working_directory) + pattern[len(working_directory) :]
    matches = _match_wildcards(view, _translate_to_fnmatch(escaped_pattern))
    # The fallback finds a file whose actual name is `data[1].txt`.
    return matches or _match_literally(filesystem, pattern)


def _translate_to_fnmatch(pattern: str) -> str:
    """Convert Hadoop's backslash escapes and `[^...]` to the syntax of `fnmatch`."""
    return re.sub(r"\\(.)|\[\^", lambda match: glob.escape(match[1]) if match[1] else "[!", pattern)


def _match_literally(filesystem: ReadableFileSystem, path: str) -> list[FileStatus]:
    status = filesystem.get_status(path)
    return [status] if status else []


def _match_wildcards(view: CommittedView, pattern: str) -> list[FileStatus]:
    """Match `pattern` one path component at a time, starting at the first that has a wildcard."""
    filesystem, components = view.filesystem, pattern.split("/")
    start = next((index for index, component in enumerate(components) if WILDCARD.search(component)), None)
    if start is None:
        return _match_literally(filesystem, pattern)
    matches = [FileStatus("/".join(components[:start]), 0, is_directory=True)]
    broken_links: list[FileStatus] = []
    for component in components[start:]:
        directories = [status.path for status in matches if status.is_directory]
        # The target of a broken link may be a directory with matches, so the link is reported.
        broken_links += [status for status in matches if status.error and os.path.islink(status.path)]
        if WILDCARD.search(component):
            children = (child for directory in directories for child in view.list_directory(directory))
            matches = [child for child in children if _is_name_matched(child.name, component)]
        else:
            paths = (f"{directory}/{component}" for directory in directories)
            matches = list(filter(None, map(filesystem.get_status, paths)))
    return matches + broken_links


def _is_name_matched(name: str, pattern: str) -> bool:
    # As in a shell, a wildcard never matches the prefix that makes a name hidden.
    return fnmatch.fnmatchcase(name, pattern) and (
        not name.startswith(HIDDEN_PREFIXES) or pattern[0] == name[0]
    )


def matches_name(name: str, pattern: str) -> bool:
    """Return whether the file name `name` matches `pattern`, which may have braces."""
    return any(fnmatch.fnmatchcase(name, _translate_to_fnmatch(item)) for item in expand_braces(pattern))
