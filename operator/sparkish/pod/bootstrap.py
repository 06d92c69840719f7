"""The container's files that driver and executor pods both use: config, scratch space and termination log."""

import os
import sys

import msgspec

from sparkish.pod.config import CONFIG_FILE, SCRATCH_DIR, SECRET_DIR, TERMINATION_LOG, PodConfig
from sparkish.wire.manager import Outcome

# The kubelet truncates a longer termination message, which would then not be valid JSON.
_MAX_TERMINATION_MESSAGE_BYTES = 4096


def read_pod_config() -> PodConfig:
    with open(os.path.join(SECRET_DIR, CONFIG_FILE), "rb") as file:
        return msgspec.json.decode(file.read(), type=PodConfig)


def configure_scratch_directories() -> None:
    """Point TMPDIR, HOME and the working directory at the scratch volume, unless the image sets them.

    The root file system may be read-only, or not writable by the pod's UID.
    """
    if not os.access(SCRATCH_DIR, os.W_OK | os.X_OK):
        message = (
            f"The scratch volume at {SCRATCH_DIR} is not writable by UID {os.getuid()}. A new block volume "
            "belongs to root, so set spec.podSecurityContext.fsGroup. For a hostPath volume, change the "
            "directory's owner or mode."
        )
        print(message, file=sys.stderr)
        sys.exit(write_termination_message(Outcome(1, "exit-code", message)).exit_code)
    temp_directory, work_directory = f"{SCRATCH_DIR}/tmp", f"{SCRATCH_DIR}/work"
    for directory in (temp_directory, work_directory):
        os.makedirs(directory, exist_ok=True)
    os.environ.setdefault("TMPDIR", temp_directory)
    if os.getcwd() == "/":
        os.chdir(work_directory)
    if os.environ.get("HOME", "/") == "/":
        os.environ["HOME"] = work_directory


def write_termination_message(outcome: Outcome) -> Outcome:
    """Write `outcome` to the termination log, and return it as written, with a long message shortened.

    The kubelet copies the log to the pod's status, where the operator can read it even after an outage.
    """
    while len(encoded := msgspec.json.encode(outcome)) > _MAX_TERMINATION_MESSAGE_BYTES:
        third_length = len(outcome.message) // 3
        message = f"{outcome.message[:third_length]} ... {outcome.message[-third_length:]}"
        outcome = msgspec.structs.replace(outcome, message=message)
    with open(TERMINATION_LOG, "wb") as file:
        file.write(encoded)
    return outcome
