"""The workloads of the main suite. Each returns `(cost, output)`. Outputs must be equal for all engines."""

import statistics
from operator import add, itemgetter

from engines import Dask, Spark
from inputs import PARTITION_COUNT, create_text_file, generate_pairs, generate_rdd, time_call

TEXT_BYTES = 66_000_000


def measure_task_cost(engine, config):
    task_count = config.scale_count(engine.task_count, minimum=20)
    engine.compute_squares(task_count // 10)
    seconds, squares = time_call(lambda: engine.compute_squares(task_count))
    return seconds / task_count, squares == [number * number for number in range(task_count)]


def measure_round_trip(engine, config):
    round_trips = [
        time_call(lambda: engine.compute_squares(1))
        for _ in range(config.scale_count(engine.task_count // 10, minimum=5))
    ]
    median_seconds = statistics.median(seconds for seconds, _ in round_trips)
    return median_seconds, all(output == [0] for _, output in round_trips)


def _time_word_count(count_words, config):
    path = create_text_file(config, config.scale_count(TEXT_BYTES))
    seconds, counts = time_call(lambda: count_words(path))
    return seconds, (len(counts), sum(len(word) * count for word, count in counts), max(counts))


def measure_word_count(engine, config):
    def count_words(path):
        words = engine.context.textFile(path, PARTITION_COUNT).flatMap(lambda line: line.split())
        return words.map(lambda word: (word, 1)).reduceByKey(add).collect()

    return _time_word_count(count_words, config)


def measure_dask_word_count(engine, config):
    import dask.bag

    def count_words(path):
        lines = dask.bag.read_text(path, blocksize=config.scale_count(TEXT_BYTES) // PARTITION_COUNT)
        return lines.map(lambda line: line.split()).flatten().frequencies().compute()

    return _time_word_count(count_words, config)


def _describe_order(rows):
    """Return `[(first_key, last_key, row_count, key_sum, is_sorted)]`, or [] for an empty partition."""
    keys = list(map(itemgetter(0), rows))
    return [(keys[0], keys[-1], len(keys), sum(keys), keys == sorted(keys))] if keys else []


def measure_sort(engine, config):
    rows = generate_pairs(engine.context, config.seed, config.scale_count(2_000_000), key_count=2**31)
    seconds, summaries = time_call(lambda: rows.sortByKey().mapPartitions(_describe_order).collect())
    first_keys, last_keys, counts, sums, sorted_flags = zip(*summaries, strict=True)
    are_partitions_sorted = all(last <= first for last, first in zip(last_keys, first_keys[1:], strict=False))
    return seconds, (sum(counts), sum(sums), all(sorted_flags) and are_partitions_sorted)


def measure_group(engine, config):
    rows = generate_pairs(
        engine.context, config.seed, config.scale_count(2_000_000), key_count=config.scale_count(100_000)
    )
    return time_call(lambda: rows.groupByKey().map(lambda group: group[0] * sum(group[1])).sum())


def measure_join(engine, config):
    key_count = config.scale_count(500_000)
    left = generate_pairs(engine.context, config.seed, 2 * key_count, key_count)
    right = generate_rdd(
        engine.context, config.seed, key_count, lambda _, numbers: ((key, key % 7) for key in numbers)
    )
    return time_call(lambda: left.join(right, PARTITION_COUNT).map(lambda row: row[1][0] * row[1][1]).sum())


def measure_small_partitions(engine, config):
    # The number of shuffle blocks is proportional to the scale.
    partition_count = max(4, round(200 * config.scale**0.5))
    row_count = 5 * partition_count**2
    rows = generate_pairs(
        engine.context, config.seed, row_count, key_count=row_count, partition_count=partition_count
    )
    return time_call(lambda: rows.reduceByKey(add, partition_count).map(lambda row: row[0] * row[1]).sum())


def _distribute_rank(targets_and_rank):
    targets, rank = targets_and_rank
    contribution = rank / len(targets)
    return [(target, contribution) for target in targets]


def measure_pagerank(engine, config):
    page_count = config.scale_count(20_000)
    edges = generate_pairs(engine.context, config.seed, 10 * page_count, page_count).mapValues(
        lambda number: number * number % 1_000_003 % page_count
    )

    def rank_pages():
        links = edges.groupByKey(PARTITION_COUNT).mapValues(list).cache()
        ranks = links.mapValues(lambda _: 1.0)
        for _ in range(8):
            contributions = links.join(ranks, PARTITION_COUNT).values().flatMap(_distribute_rank)
            ranks = contributions.reduceByKey(add, PARTITION_COUNT).mapValues(
                lambda total: 0.15 + 0.85 * total
            )
        top_pages = ranks.top(5, key=itemgetter(1))
        links.unpersist()
        return [(page, round(rank, 6)) for page, rank in top_pages]

    return time_call(rank_pages)


def measure_cached_passes(engine, config):
    def make_points(rng, numbers):
        return ((x := rng.random(), 3 * x + rng.random()) for _ in numbers)

    point_count = config.scale_count(200_000)
    points = generate_rdd(engine.context, config.seed, point_count, make_points).cache()
    points.count()

    def fit_slope():
        slope = 0.0
        for _ in range(30):
            gradients = points.map(lambda point, slope=slope: (slope * point[0] - point[1]) * point[0])
            slope -= gradients.sum() / point_count
        return round(slope, 6)

    measurement = time_call(fit_slope)
    points.unpersist()
    return measurement


DATA_WORKLOADS = {
    "word-count": measure_word_count,
    "sort": measure_sort,
    "group": measure_group,
    "join": measure_join,
    "small-partitions": measure_small_partitions,
    "pagerank": measure_pagerank,
    "cached-passes": measure_cached_passes,
}


def warm_up_workers(context):
    """Start every worker, and make the engine load its shuffle code."""
    generate_pairs(context, 0, 10_000, key_count=100).reduceByKey(add).sortByKey().collect()


def prepare_workloads(engine):
    """Warm up `engine`, and return the workloads that it supports, by name."""
    task_workloads = {"tasks": measure_task_cost, "round-trip": measure_round_trip}
    if isinstance(engine, Spark):
        warm_up_workers(engine.context)
        return task_workloads | DATA_WORKLOADS
    return task_workloads | ({"word-count": measure_dask_word_count} if isinstance(engine, Dask) else {})
