# PageRank. The argument names a file with one "source target" link per line; without it, it generates a graph.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: pagerank
spec:
  source: |
    import sys
    from operator import add

    from sparkish import SparkContext

    DAMPING = 0.85
    ITERATION_COUNT = 20


    def build_sample_links(page):
        return [f"{page} {page // 2}", f"{page} {(page * 7 + 1) % 1000}"]


    def emit_contributions(row):
        page, (targets, rank) = row
        yield page, 0.0  # Keeps a page that nothing links to.
        for target in targets:
            yield target, rank / len(targets)


    with SparkContext() as sc:
        lines = sc.textFile(sys.argv[1]) if sys.argv[1:] else sc.range(1000).flatMap(build_sample_links)
        edges = lines.map(str.split).filter(bool).map(tuple).distinct()
        # Links and ranks are co-partitioned, so joining them needs no shuffle.
        partition_count = sc.defaultParallelism
        links = edges.groupByKey(partition_count).mapValues(list).cache()
        ranks = links.mapValues(lambda _: 1.0)
        for _ in range(ITERATION_COUNT):
            contributions = links.join(ranks, partition_count).flatMap(emit_contributions)
            totals = contributions.reduceByKey(add, partition_count)
            ranks = totals.mapValues(lambda total: 1 - DAMPING + DAMPING * total)
        for page, rank in ranks.top(5, key=lambda pair: pair[1]):
            print(f"{page} {rank:.4f}")
