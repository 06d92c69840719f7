"""Finds this machine's copy of a `local:` file, which is a path in an app's image, for a local run."""

import glob
import os
import re
from pathlib import PurePosixPath

from sparkish.settings.registry import warn_once


def resolve_image_path(location: str, manifest_directory: str) -> str:
    """Return the path to use for `location`, or `location` itself unless it is a missing `local:` file.

    The longest suffix of the path that exists in `manifest_directory` or the working directory is used.
    Raise FileNotFoundError if there is none.
    """
    match = re.fullmatch(r"local:(?://)?(/[^#]+)(#.*)?", location, re.IGNORECASE)
    if not match or os.path.exists(match[1]) or glob.glob(match[1]):
        return location
    parts = PurePosixPath(match[1]).parts[1:]
    for index in range(len(parts)):
        for directory in (manifest_directory, ""):
            path = os.path.abspath(os.path.join(directory, *parts[index:]))
            if os.path.exists(path):
                warn_once(f"Using {path} for {location}, which is a path in the image.")
                return path + (match[2] or "")
    raise FileNotFoundError(
        f"{location} is a path in the image, and does not exist on this machine. Run the command in the "
        f"directory that has {parts[-1]}, or replace it with a path relative to the manifest."
    )
