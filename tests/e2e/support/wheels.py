"""Builds a minimal wheel, so that neither the tests nor their pods need a package index."""

import zipfile


def write_wheel(directory, version="1.0"):
    """Write the package `greeting` at `version` into `directory`, and return the wheel's path."""
    path, dist_info = directory / f"greeting-{version}-py3-none-any.whl", f"greeting-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello from a wheel'")
        wheel.writestr(
            f"{dist_info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n"
        )
        wheel.writestr(f"{dist_info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{dist_info}/RECORD", "")
    return path
