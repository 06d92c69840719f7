"""`parse_quantity`, compared with the Kubernetes client's parser."""

import pytest
from kubernetes import utils

from sparkish.util.quantity import parse_quantity

NUMBERS = ["0", "1", "2.", ".25", "1.1", "-1.5", "+3", "007", "1e3", "1E3", "2e-2", "536870912", " 4", "1_0"]
SUFFIXES = ["", *"numkKMGTPE", *(f"{prefix}i" for prefix in "KMGTPE")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_string_quantity_equals_the_kubernetes_clients_value(suffix):
    for number in NUMBERS:
        assert parse_quantity(number + suffix) == float(utils.parse_quantity(number + suffix)), number


@pytest.mark.parametrize("quantity", [0, 2, 0.1, 1e21, 1 << 40])
def test_numeric_quantity_equals_the_kubernetes_clients_value(quantity):
    assert parse_quantity(quantity) == float(utils.parse_quantity(quantity))


@pytest.mark.parametrize(
    "quantity", ["", "i", "m", "Gi", "two", "1ki", "1mi", "1i", "1g", "1GB", "1.2.3", "1GiGi", "1e999999E"]
)
def test_malformed_quantity_is_rejected_as_by_the_kubernetes_client(quantity):
    with pytest.raises(ValueError):
        utils.parse_quantity(quantity)
    with pytest.raises(ValueError, match="is not a Kubernetes quantity"):
        parse_quantity(quantity)
