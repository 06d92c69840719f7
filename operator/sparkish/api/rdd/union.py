"""Plans unions, and bounds both the depth of repeated unions and the number of parents of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from sparkish.api.rdd.planning import build_compute_function, get_call_site
from sparkish.compute.operators.compute_functions import concatenate_inputs
from sparkish.compute.plan.dataset import ComputeFunction, Dataset
from sparkish.compute.plan.partition_mapping import OneToOneMapping, UnionMapping

if TYPE_CHECKING:
    from sparkish.api.rdd.rdd import RDD

# The scheduler queries every parent for every partition, so a union with more parents becomes a tree.
_MAX_UNION_PARENTS = 48
# A union of a smaller nesting depth is not flattened, because it may be cached later.
_MIN_FLATTENED_DEPTH = 16


def build_union(reference_rdd: RDD[Any], rdds: Sequence[RDD[Any]]) -> RDD[Any]:
    """Return the union of `rdds`. `reference_rdd` is the first of them, or any RDD if there are none.

    If all have the same partitioner, partitions with equal indexes are merged, which preserves it.
    """
    context, partitioner = reference_rdd.context, reference_rdd.partitioner
    partition_counts = [reference_rdd._validate_operand(rdd).getNumPartitions() for rdd in rdds]
    if rdds and partitioner and all(rdd.partitioner == partitioner for rdd in rdds):
        return reference_rdd._combine_partitions(
            rdds, partition_counts[0], OneToOneMapping(len(rdds)), concatenate_inputs, partitioner=partitioner
        )
    parents = [parent for rdd in rdds for parent in _flatten_union(rdd._get_dataset())]
    compute_function = build_compute_function(context, concatenate_inputs)
    while len(parents) > _MAX_UNION_PARENTS:
        parents = [
            _build_union_dataset(parents[start : start + _MAX_UNION_PARENTS], compute_function)
            for start in range(0, len(parents), _MAX_UNION_PARENTS)
        ]
    return reference_rdd._from_dataset(context, _build_union_dataset(parents, compute_function))


def _flatten_union(dataset: Dataset) -> Sequence[Dataset]:
    """Return the parents of `dataset` if it is a deep, unpersisted union, and otherwise `[dataset]`.

    A union that is extended in a loop therefore grows in width instead of in depth.
    """
    # `parents` is read before the flags: another thread may checkpoint the dataset, which clears it.
    parents = dataset.parents
    is_preserved = (
        dataset.is_persisted or dataset.checkpoint_path or dataset.nesting_depth < _MIN_FLATTENED_DEPTH
    )
    return parents if isinstance(dataset.partition_mapping, UnionMapping) and not is_preserved else [dataset]


def _build_union_dataset(parents: Sequence[Dataset], compute_function: ComputeFunction) -> Dataset:
    offsets = (0, *accumulate(parent.num_partitions for parent in parents))
    mapping = UnionMapping(offsets)
    call_site = get_call_site()
    return Dataset(
        call_site,
        offsets[-1],
        compute_function,
        parents=parents,
        partition_mapping=mapping,
        call_sites=[call_site],
    )
