"""Parses Kubernetes resource quantities, such as `500m` or `1.5Gi`, without the Kubernetes client."""

from decimal import Decimal, DecimalException

_MULTIPLIERS: dict[str, Decimal] = {
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
    # Not a Kubernetes suffix, but the Kubernetes Python client accepts it.
    "K": Decimal(1000),
}


def parse_quantity(quantity: str | float) -> float:
    """Return `quantity` in its base unit (cores or bytes). Raise ValueError if it is malformed.

    The arithmetic is decimal, so `1.1k` is exactly 1100 and does not round up to 1101.
    """
    if isinstance(quantity, (int, float)):
        return float(quantity)
    suffix = quantity[-2:] if quantity.endswith("i") else quantity[-1:]
    try:
        if suffix in _MULTIPLIERS:
            return float(Decimal(quantity.removesuffix(suffix)) * _MULTIPLIERS[suffix])
        return float(Decimal(quantity))
    except DecimalException:
        raise ValueError(f"{quantity!r} is not a Kubernetes quantity") from None
