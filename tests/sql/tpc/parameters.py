"""Replaces the parameters of a TPC-H query with random ones from the ranges of the specification."""

import random
import re
from itertools import product

_REGION_NATIONS = {
    "AFRICA": ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"],
    "AMERICA": ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"],
    "ASIA": ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"],
    "EUROPE": ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"],
    "MIDDLE EAST": ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"],
}
_TYPE_WORDS = (
    ["STANDARD", "SMALL", "MEDIUM", "LARGE", "ECONOMY", "PROMO"],
    ["ANODIZED", "BURNISHED", "PLATED", "POLISHED", "BRUSHED"],
    ["TIN", "NICKEL", "BRASS", "STEEL", "COPPER"],
)
_CONTAINER_WORDS = (
    ["SM", "LG", "MED", "JUMBO", "WRAP"],
    ["CASE", "BOX", "BAG", "JAR", "PKG", "PACK", "CAN", "DRUM"],
)
_SEGMENTS = ["AUTOMOBILE", "BUILDING", "FURNITURE", "MACHINERY", "HOUSEHOLD"]
_SHIP_MODES = ["REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB"]
# A subset of the specification's colors, all of which are equally frequent.
_COLORS = ["almond", "azure", "beige", "coral", "forest", "green", "ivory", "khaki", "lemon", "orchid"]


def _draw_replacements(rng, scale):
    """Return `{query number: {original text: new text}}`."""

    def draw_month(first, last):
        months = (f"{year}-{month:02}" for year in range(1993, 1998) for month in range(1, 13))
        return rng.choice([f"{month}-01" for month in months if first <= month <= last])

    def draw_words(word_lists):
        return " ".join(rng.choice(list(product(*word_lists))))

    def draw_brand():
        return f"Brand#{rng.randint(1, 5)}{rng.randint(1, 5)}"

    def draw_year():
        return f"{rng.randint(1993, 1997)}-01-01"

    def format_list(values):
        return ", ".join(map(repr, values))

    regions = list(_REGION_NATIONS)
    nations = [nation for names in _REGION_NATIONS.values() for nation in names]
    market_region = rng.choice(regions)
    minimum_quantities = {8: rng.randint(1, 10), 20: rng.randint(10, 20), 30: rng.randint(20, 30)}
    return {
        1: {"68 days": f"{rng.randint(60, 120)} days"},
        2: {
            "p_size = 48": f"p_size = {rng.randint(1, 50)}",
            "%TIN": f"%{rng.choice(_TYPE_WORDS[2])}",
            "ASIA": rng.choice(regions),
        },
        3: {"BUILDING": rng.choice(_SEGMENTS), "1995-03-15": f"1995-03-{rng.randint(1, 31):02}"},
        4: {"1995-04-01": draw_month("1993-01", "1997-10")},
        5: {"AFRICA": rng.choice(regions), "1994-01-01": draw_year()},
        6: {"1994-01-01": draw_year(), "0.04": f"0.0{rng.randint(2, 9)}", "< 24": f"< {rng.randint(24, 25)}"},
        7: dict(zip(["GERMANY", "IRAQ"], rng.sample(nations, 2), strict=True)),
        8: {
            "MIDDLE EAST": market_region,
            "IRAQ": rng.choice(_REGION_NATIONS[market_region]),
            "LARGE PLATED STEEL": draw_words(_TYPE_WORDS),
        },
        9: {"moccasin": rng.choice(_COLORS)},
        10: {"1993-07-01": draw_month("1993-02", "1995-01")},
        11: {"ALGERIA": rng.choice(nations), "0.0001000000": f"{0.0001 / scale:.10f}"},
        12: {"'FOB', 'SHIP'": format_list(rng.sample(_SHIP_MODES, 2)), "1995-01-01": draw_year()},
        13: {
            "express": rng.choice(["special", "pending", "unusual", "express"]),
            "requests": rng.choice(["packages", "requests", "accounts", "deposits"]),
        },
        14: {"1995-02-01": draw_month("1993-01", "1997-12")},
        15: {"1996-08-01": draw_month("1993-01", "1997-10")},
        16: {
            "Brand#14": draw_brand(),
            "SMALL PLATED": draw_words(_TYPE_WORDS[:2]),
            "14, 6, 5, 31, 49, 15, 41, 47": format_list(rng.sample(range(1, 51), 8)),
        },
        17: {"Brand#42": draw_brand(), "LG BAG": draw_words(_CONTAINER_WORDS)},
        18: {"> 313": f"> {rng.randint(312, 315)}"},
        19: {brand: draw_brand() for brand in ("Brand#21", "Brand#13", "Brand#52")}
        | {
            f"{operator} {original}": f"{operator} {quantity}"
            for original, quantity in minimum_quantities.items()
            for operator in (">=", "<=")
        },
        20: {"blanched": rng.choice(_COLORS), "1993-01-01": draw_year(), "KENYA": rng.choice(nations)},
        21: {"ARGENTINA": rng.choice(nations)},
        22: {"'24', '34', '16', '30', '33', '14', '13'": format_list(map(str, rng.sample(range(10, 35), 7)))},
    }


def replace_parameters(text, number, seed, scale):
    """Return `text`, which is pysail's TPC-H query `number`, with the parameters of `seed`."""
    replacements = _draw_replacements(random.Random(seed), scale)[number]
    if missing := [original for original in replacements if original not in text]:
        raise ValueError(f"TPC-H query {number} does not contain the parameters {missing}")
    return re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text)
