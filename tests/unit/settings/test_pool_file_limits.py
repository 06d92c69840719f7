"""The limit on XML entity expansion in a fair scheduler pool file."""

import pytest

from sparkish.settings.pool_file import PoolSpec, read_pool_file
from sparkish.settings.setting import SettingError

LONG_TEXT = "x" * 100_000
NESTED_ENTITIES = "".join(f'<!ENTITY e{depth + 1} "{f"&e{depth};" * 10}">' for depth in range(9))


def write_pool_file(directory, declarations, body):
    path = directory / "pools.xml"
    path.write_text(f"<!DOCTYPE allocations [{declarations}]><allocations>{body}</allocations>")
    return path


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (f'<!ENTITY e "{LONG_TEXT}">', "&e;" * 50),
        (f'<!ENTITY e "{LONG_TEXT}">', f'<pool name="{"&e;" * 50}"/>'),
        (f'<!ENTITY e0 "{"x" * 100}">{NESTED_ENTITIES}', "&e9;"),
        (f'<!ATTLIST pool name CDATA "{LONG_TEXT}">', "<pool/>" * 1000),
    ],
    ids=["text", "attribute", "nested", "attribute-default"],
)
def test_entity_expansion_is_limited(tmp_path, declarations, body):
    with pytest.raises(SettingError, match=r"pools\.xml: with entities expanded, it is larger than 1 MiB"):
        read_pool_file(write_pool_file(tmp_path, declarations, body))


def test_entities_within_the_limit_are_expanded(tmp_path):
    path = write_pool_file(tmp_path, '<!ENTITY w "3">', '<pool name="a"><weight>&w;</weight></pool>')
    assert read_pool_file(path).pools == [PoolSpec("a", weight=3)]
