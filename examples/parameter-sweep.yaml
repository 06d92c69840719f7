# A parameter sweep: simulates a shop's stock under every ordering policy, with executors added as needed.
apiVersion: sparkish.io/v1alpha1
kind: SparkishApp
metadata:
  name: parameter-sweep
spec:
  dynamicAllocation: {enabled: true, minExecutors: 0, maxExecutors: 4}
  source: |
    import itertools
    import random

    from sparkish import SparkContext

    DAYS = 2000


    def simulate_daily_cost(reorder_at, order_size):
        # Every policy gets the same demand sequence, so that their costs are comparable.
        rng = random.Random(1)
        stock, cost = order_size, 0.0
        for _ in range(DAYS):
            demand = int(rng.random() * 21)
            cost += 5 * max(demand - stock, 0)  # Lost sales.
            stock = max(stock - demand, 0)
            cost += 0.1 * stock  # Storage.
            if stock <= reorder_at:
                stock += order_size
                cost += 20  # Delivery.
        return cost / DAYS


    policies = list(itertools.product(range(0, 30, 5), range(20, 140, 10)))

    with SparkContext() as sc:
        # One task per policy, so that slow ones do not delay the others.
        rdd = sc.parallelize(policies, len(policies))
        costs = rdd.map(lambda policy: (simulate_daily_cost(*policy), policy))
        for cost, (reorder_at, order_size) in costs.takeOrdered(3):
            print(f"order {order_size} at {reorder_at}: {cost:.2f} a day")
