"""The annotation that asks the operator to kill an app. The command line or kubectl writes it.

Its value is the app's UID, optionally followed by a space and a description of the requester. The UID makes
the annotation inert in a copy of the manifest, and in an app that was restored from a backup.
"""

KILL_ANNOTATION = "sparkish.io/kill"
KILLED_REASON = "Killed"


def build_kill_request(app_uid: str, requester: str) -> str:
    return f"{app_uid} {requester}"


def parse_kill_requester(annotation_value: str, app_uid: str) -> str | None:
    """Return the requester in `annotation_value`, or None if that does not start with `app_uid`."""
    uid, _, requester = annotation_value.strip().partition(" ")
    return (requester.strip() or f"the annotation {KILL_ANNOTATION}") if uid == app_uid else None
