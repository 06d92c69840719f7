"""Hashing and ordering of keys of many types, across processes."""

import dataclasses
import enum
import uuid
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from operator import add
from pathlib import PurePosixPath

import numpy
import pytest

from sparkish.compute.shuffle.hashing import portable_hash


def make_diverse_keys():
    Point = namedtuple("Point", "x y")
    Color = enum.Enum("Color", "RED BLUE")
    Level = enum.IntEnum("Level", "LOW HIGH")
    Letter = enum.StrEnum("Letter", "a b")

    @dataclasses.dataclass(frozen=True)
    class Visit:
        page: object
        note: str = dataclasses.field(default="", compare=False)

    class Account:
        def __init__(self, name):
            self.name = name

        def __eq__(self, other):
            return isinstance(other, Account) and self.name == other.name

        def __hash__(self):
            return hash((self.name, None))

    noon = datetime(2024, 2, 29, 12)
    return [
        *(None, "", "a", "naïve", "犬", "😀", "\udc80", b"", b"a", numpy.str_("a"), Letter.a),
        *(
            1,
            1.0,
            True,
            1 + 0j,
            Decimal(1),
            Fraction(1),
            numpy.int8(1),
            numpy.float32(1),
            numpy.True_,
            Level.LOW,
        ),
        *(-1, 0.5, Fraction(1, 2), numpy.float16(0.5), 2**80, float(2**80), float("inf"), 0, -0.0),
        *(("a", None), Point("a", None), (1, (2.0, None)), (1.0, (2, None)), ()),
        *(frozenset([None, "a", (1, None)]), frozenset([(1.0, None), "a", None])),
        *(
            noon.date(),
            date(1, 1, 1),
            noon,
            noon.replace(fold=1),
            time(1, 2),
            time(1, 2, fold=1),
            timedelta(1),
        ),
        *(noon.replace(tzinfo=UTC), noon.replace(hour=13, tzinfo=timezone(timedelta(hours=1)))),
        *(Color.RED, Color.BLUE, Visit(None), Visit(None, "again"), Visit((Color.RED, "x")), Account("a")),
        *(uuid.UUID(int=5), PurePosixPath("a/b"), PurePosixPath("a//b"), range(3), range(0, 3, 1), int),
    ]


def test_keys_are_grouped_by_equality_as_in_a_dict(sc):
    keys = make_diverse_keys() * 3
    pairs = sc.parallelize([(key, 1) for key in keys], 7)
    counts = pairs.reduceByKey(add, 31)
    assert counts.count() == len(Counter(keys))
    assert counts.collectAsMap() == Counter(keys)
    assert pairs.join(counts, 13).values().values().sum() == sum(
        count * count for count in Counter(keys).values()
    )


def test_the_driver_and_the_workers_compute_equal_hashes(sc):
    keys = [*make_diverse_keys(), float("nan"), (Decimal("nan"), numpy.float32("nan"))]
    assert sc.parallelize(keys, 4).map(portable_hash).collect() == [portable_hash(key) for key in keys]


def test_a_key_that_hashes_by_address_is_rejected(sc):
    class Plain:
        pass

    class ByAddress:
        def __hash__(self):
            return id(self)

    class Delegating:
        def __init__(self):
            self.parts = ("a", None)

        def __hash__(self):
            return self.parts.__hash__()

    wrapper_class = dataclasses.make_dataclass("Wrapper", ["part"], frozen=True)
    keys = [(Plain(), Plain), ((1, ByAddress()), ByAddress), (wrapper_class(Plain()), Plain)]
    for key, key_type in [*keys, (Delegating(), Delegating)]:
        with pytest.raises(TypeError, match=f"{key_type.__name__} cannot be a key"):
            sc.parallelize([(key, 1)]).groupByKey().collect()


def test_a_hash_that_calls_its_superclass_is_portable_or_rejected(sc):
    @dataclasses.dataclass(frozen=True, slots=True)
    class Base:
        name: object

    class Child(Base):
        __slots__ = ()

        def __hash__(self):
            return hash((super().__hash__(), 1))

    pairs = sc.parallelize([(Child(name), name) for name in "abcdef"]).partitionBy(8)
    assert [pairs.lookup(Child(name)) for name in "abcdef"] == [[name] for name in "abcdef"]
    with pytest.raises(TypeError, match="Child cannot be a key"):
        sc.parallelize([(Child(None), 1)]).partitionBy(8).count()


def test_the_error_for_rows_that_are_not_pairs_has_a_note(sc):
    for shuffled in sc.range(5).groupByKey(), sc.range(5).reduceByKey(add):
        with pytest.raises(TypeError) as error_info:
            shuffled.collect()
        assert "(key, value) pairs" in " ".join(error_info.value.__notes__)


@pytest.mark.parametrize("base", [2**30, 2**53 - 8, 2**53, -(2**53) - 8, 2**80])
def test_large_integers_that_differ_by_one_sort_exactly_and_stay_integers(sc, base):
    pairs = [(base + number * 5 % 8, number) for number in range(32)]
    result = sc.parallelize(pairs, 3).sortByKey(numPartitions=2).collect()
    assert repr(result) == repr(sorted(pairs, key=lambda pair: pair[0]))
