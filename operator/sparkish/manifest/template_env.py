"""Evaluates the `env` of a pod template's main container without a cluster."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from sparkish.model.spec_conf import is_main_container_name
from sparkish.settings.runtime import EXECUTOR_ENV_PREFIX

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def find_references(text: str) -> list[str]:
    """Return the name in each `$(NAME)` of `text`."""
    return [name for name in _REFERENCE.findall(text) if name]


def expand_references(text: str, variables: Mapping[str, str]) -> str:
    """Expand `text` as Kubernetes does: `$$` is `$`, and `$(NAME)` is kept if `variables` lacks NAME."""
    return _REFERENCE.sub(lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]), text)


def apply_template_env(
    spec: Mapping[str, Any], environment: dict[str, str], conf: dict[str, str], warnings: list[str]
) -> None:
    """Add the driver's variables to `environment`, and the executors' to `conf`, for a local run."""
    for name, value in _evaluate_env(spec, "executor", environment, warnings).items():
        conf.setdefault(EXECUTOR_ENV_PREFIX + name, value)
    environment |= _evaluate_env(spec, "driver", environment, warnings)


def remove_template_variables(spec: Mapping[str, Any], names: Collection[str]) -> None:
    """Remove the variables `names` from the main containers, where they would override `spec.env`."""
    for role in ("driver", "executor"):
        env = _find_main_container(spec, role).get("env", [])
        env[:] = [item for item in env if not (isinstance(item, dict) and str(item.get("name")) in names)]


def _evaluate_env(
    spec: Mapping[str, Any], role: str, environment: Mapping[str, str], warnings: list[str]
) -> dict[str, str]:
    """Return the variables that the template of `role` sets. `environment` stands in for the cluster.

    Append to `warnings` for each source of variables that `environment` may lack.
    """
    variables: dict[str, str] = {}
    missing_sources = []
    container = _find_main_container(spec, role)
    if container.get("envFrom"):
        missing_sources.append("the variables of its envFrom")
    for variable in container.get("env", ()):
        match variable:
            case {"name": str(name), "valueFrom": _}:
                if name not in environment:
                    missing_sources.append(name)
            case {"name": str(name)}:
                variables[name] = expand_references(
                    str(variable.get("value", "")), {**environment, **variables}
                )
    if missing_sources:
        warnings.append(
            f"A local run cannot read a cluster's objects. If the {role} needs them, export "
            f"{', '.join(missing_sources)} in your shell."
        )
    return variables


def _find_main_container(spec: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    # The CRD's schema does not check a template's `spec`.
    match spec.get(role):
        case {"template": {"spec": {"containers": [*containers]}}}:
            for container in containers:
                match container:
                    case {"name": str(name)} if is_main_container_name(name, role):
                        return {key: value for key, value in container.items() if isinstance(value, list)}
    return {}
