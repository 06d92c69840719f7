"""The types of the nested values that the conversion reads. Their other fields are copied unchecked."""

from typing import Required, TypedDict

import msgspec

from sparkish.manifest.kubeflow.rules import JsonObject, Quantity


class Named(TypedDict):
    name: str


class EnvVar(Named, total=False):
    value: str
    valueFrom: dict[str, JsonObject]


class VolumeMount(Named):
    mountPath: str


class Resources(TypedDict, total=False):
    requests: dict[str, Quantity]
    limits: dict[str, Quantity]


class Container(TypedDict, total=False):
    name: Required[str]
    image: str
    env: list[EnvVar]
    envFrom: list[JsonObject]
    volumeMounts: list[VolumeMount]
    volumeDevices: list[Named]
    resources: Resources
    securityContext: JsonObject


class _PodSpec(TypedDict, total=False):
    containers: list[Container]
    initContainers: list[Container]
    volumes: list[Named]
    nodeSelector: dict[str, str]
    affinity: JsonObject
    tolerations: list[JsonObject]
    securityContext: JsonObject


class _PodMetadata(TypedDict, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class Metadata(_PodMetadata, total=False):
    name: str
    generateName: str
    namespace: str


class PodTemplate(TypedDict, total=False):
    metadata: _PodMetadata
    spec: _PodSpec


# Kubeflow's own types are not copied, so an unknown field in one would be lost.
class NamePath(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    path: str


class SecretMount(NamePath, rename="camel"):
    secret_type: str = ""


class SecretKey(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    key: str


class Gpu(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    quantity: int
