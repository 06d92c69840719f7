"""Grouping in plain Python, which gives the expected results of the shuffle tests."""

from collections import defaultdict


def group_values_by_key(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
