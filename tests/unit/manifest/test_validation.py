"""Loading a manifest file, and validating it against the CRD."""

import pytest

from sparkish.manifest.loader import ManifestError, dump_yaml, read_app
from sparkish.manifest.validation import validate_app
from tests.unit.manifest.cases import INVALID, VALID, build_manifest_yaml


@pytest.fixture
def load_manifest(tmp_path):
    def load_manifest(text):
        path = tmp_path / "app.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return validate_app(read_app(str(path))[0])

    return load_manifest


@pytest.mark.parametrize("text", VALID, ids=range(len(VALID)))
def test_valid_manifest_survives_a_yaml_round_trip(load_manifest, text):
    loaded = load_manifest(text)
    assert load_manifest(dump_yaml([loaded])) == loaded


@pytest.mark.parametrize(("text", "field"), INVALID, ids=[field for _, field in INVALID])
def test_validation_error_names_the_invalid_field(load_manifest, text, field):
    with pytest.raises(ManifestError) as raised:
        load_manifest(text)
    assert field in str(raised.value)


def test_defaults_come_from_the_crd(load_manifest):
    assert load_manifest(build_manifest_yaml("executor: {cores: 2}"))["spec"]["executor"] == {
        "cores": 2,
        "instances": 2,
        "memory": "1Gi",
    }


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (build_manifest_yaml("executor: {memory: 512m}"), "512m is written 512Mi"),
        (build_manifest_yaml("executor: {instance: 3}"), "did you mean instances?"),
        (build_manifest_yaml("arguments: [7]"), "put it in quotes"),
        (build_manifest_yaml("suspend: true, suspend: false"), "suspend is set twice"),
        (build_manifest_yaml() + "---\n" + build_manifest_yaml(), "but contains 2"),
        ("", "but contains 0"),
        ("a: [", "line 1"),
        (build_manifest_yaml().replace("v1alpha1", "v1"), "apiVersion"),
        (build_manifest_yaml(metadata=""), "metadata.name: is required"),
    ],
)
def test_validation_error_includes_advice(load_manifest, text, advice):
    with pytest.raises(ManifestError) as raised:
        load_manifest(text)
    assert advice in str(raised.value)


@pytest.mark.parametrize(("field_count", "last_line"), [(26, "spec.x25: unknown field"), (56, "and 6 more")])
def test_every_unknown_field_is_listed_or_counted(load_manifest, field_count, last_line):
    with pytest.raises(ManifestError) as raised:
        load_manifest(build_manifest_yaml(", ".join(f"x{index:02}: 1" for index in range(field_count))))
    assert str(raised.value).splitlines()[-1].strip() == last_line


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("executor: {memroy: 1Gi}", "memory"),
        ("executor: {core_request: 1}", "coreRequest"),
        ("ImagePullSecret: []", "imagePullSecrets"),
        ("executor: {coresMax: 1}", None),
        ("executor: {diskRequest: 1Gi}", None),
        ("executor: {memoryRequest: 1Gi}", None),
        ("dynamicAllocation: {numExecutors: 1}", None),
        ("envFrom: [{secretKeyRef: {name: a}}]", None),
    ],
)
def test_only_a_misspelling_gets_a_suggestion(load_manifest, fields, expected):
    with pytest.raises(ManifestError) as raised:
        load_manifest(build_manifest_yaml(fields))
    assert str(raised.value).endswith(f"did you mean {expected}?" if expected else "unknown field")


@pytest.mark.parametrize(
    "fields",
    [
        "sparkConfigMap: a",
        "executor: {memoryOverhead: 1g}",
        "deps: {jars: []}",
        "dynamicAllocation: {initialExecutors: 1}",
    ],
)
def test_kubeflow_field_points_to_convert(load_manifest, fields):
    with pytest.raises(ManifestError, match="`sparkish convert`") as raised:
        load_manifest(build_manifest_yaml(fields))
    assert "did you mean" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(load_manifest, encoding):
    text = build_manifest_yaml().replace("{source: print(1)}", "\n  source: |\n    print('é')\n    print(2)")
    assert load_manifest(text.replace("\n", "\r\n").encode(encoding)) == load_manifest(text)


def build_alias_chain(template, level_count):
    levels = (f"a{n + 1}: &a{n + 1} {template.format(f'*a{n}, ' * 9)}\n" for n in range(level_count))
    return "---\na0: &a0 {x: 1}\n" + "".join(levels)


def test_aliases_within_the_limits_are_expanded(load_manifest):
    fields = "&code print(1), driver: &size {memory: 2Gi}, executor: {<<: *size}, arguments: [*code]"
    spec = load_manifest(build_manifest_yaml().replace("print(1)", fields))["spec"]
    assert (spec["executor"]["memory"], spec["arguments"]) == ("2Gi", ["print(1)"])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "values"),
        ("a: &a [*a]", "nested"),
        ("- " * 5000, "nested"),
        ("#" * (4 << 20), "3 MiB"),
        (
            build_manifest_yaml().replace("print(1)", f"&a {'x' * 100_000}, arguments: [{'*a,' * 30_000}]"),
            "3 MiB of text",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'{*a : 1},' * 100}]", "3 MiB of text"),
        (build_alias_chain("[{}]", 4) * 1000, "200,000 values"),
        (f"---\na: &a {'x' * 1000}\nb: [{'*a,' * 100}]\n" * 1000, "3 MiB of text"),
        (build_alias_chain("{{<<: [{}]}}", 12), "200,000 values"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested"),
    ],
    ids=[
        "aliases",
        "cycle",
        "depth",
        "size",
        "string",
        "keys",
        "documents",
        "document-text",
        "merges",
        "alias-depth",
    ],
)
def test_file_exceeding_a_limit_is_rejected(load_manifest, text, limit):
    with pytest.raises(ManifestError, match=limit):
        load_manifest(text)
