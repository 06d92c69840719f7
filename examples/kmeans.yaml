# k-means with NumPy, a block of points at a time, on points scattered around three known centres.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: kmeans
spec:
  deps:
    pip: [numpy]
  source: |
    import numpy as np

    from sparkish import SparkContext

    TRUE_CENTRES = np.array([[0, 0], [10, 0], [5, 8]])


    def build_sample_block(seed):
        rng = np.random.default_rng(seed)
        return rng.choice(TRUE_CENTRES, 10_000) + rng.normal(size=(10_000, 2))


    def sum_by_centre(points, centres):
        """Return, for each centre, the sum of its points followed by their count."""
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        members = np.eye(len(centres))[nearest].T
        return np.column_stack([members @ points, members.sum(axis=1)])


    with SparkContext() as sc:
        blocks = sc.range(8).map(build_sample_block).cache()
        # Start from points that lie far apart.
        sample = blocks.first()
        centres = sample[:1]
        while len(centres) < len(TRUE_CENTRES):
            distances = ((sample[:, None] - centres) ** 2).sum(axis=2).min(axis=1)
            centres = np.vstack([centres, sample[distances.argmax()]])

        for _ in range(50):
            broadcast_centres = sc.broadcast(centres)
            sums = blocks.map(lambda points: sum_by_centre(points, broadcast_centres.value)).reduce(np.add)
            centres, previous = sums[:, :-1] / sums[:, -1:], centres
            if np.allclose(centres, previous):
                break
        for x, y in sorted(centres.tolist()):
            print(f"{x:.2f} {y:.2f}")
