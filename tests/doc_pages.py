"""Turns the commands of a documentation page into one shell script.

Every `sh` block runs, unless `<!-- not run: REASON -->` precedes it. A block that follows
`<!-- file: NAME -->` is written to the file NAME.
"""

import os
import re
import shlex
import sys
import textwrap

from tests.checkout import ROOT, copy_checkout
from tests.e2e.support.kube import run_command

_CODE_BLOCK = re.compile(
    r"(?:<!-- (?P<directive>not run|file): (?P<argument>[^\n]+?) -->\s*)?"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<body>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)
_CLUSTER_COMMAND = re.compile(r"\b(kubectl|helm|sparkish (submit|status|logs|ui))\s")


def _extract_script(page):
    """Return the shell script of `page`, or an empty string if the page has no command to run."""
    steps, has_commands = [], False
    for block in _CODE_BLOCK.finditer(page.read_text()):
        body = textwrap.dedent(block["body"])
        if block["directive"] == "file":
            steps.append(f"printf %s {shlex.quote(body)} > {shlex.quote(block['argument'])}\n")
        elif block["language"] == "sh" and not block["directive"]:
            steps.append(body)
            has_commands = True
    return "".join(steps) if has_commands else ""


def collect_scripts(*, needs_cluster):
    """Return the scripts that do or do not need a cluster, by the page's file name."""
    pages = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    scripts = {page.name: _extract_script(page) for page in pages}
    return {
        name: script
        for name, script in scripts.items()
        if script and bool(_CLUSTER_COMMAND.search(script)) == needs_cluster
    }


def run_in_fresh_checkout(script, directory, **variables):
    """Run `script` in a copy of the project under `directory`, with `variables` in its environment."""
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    environment = {**os.environ, "PATH": path, "XDG_CONFIG_HOME": str(directory / "config"), **variables}
    checkout = copy_checkout(directory / "checkout")
    run_command("bash", "-euxo", "pipefail", "-c", script, cwd=checkout, env=environment, stdin="")
