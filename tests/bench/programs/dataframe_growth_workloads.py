"""The unit cost of each case of the DataFrame suite at ten times its large size."""

import functools

import dataframe_workloads
from growth_workloads import build_scaling_workload


def prepare_workloads(engine):
    workloads = dataframe_workloads.prepare_workloads(engine)

    def measure_scaling(case_name, engine, config):
        # The costs of a first run would inflate the unit cost at the original size.
        workloads[f"{case_name}/small"](engine, config)
        return build_scaling_workload(workloads[f"{case_name}/large"], is_total_cost=True)(engine, config)

    case_names = [name.removesuffix("/large") for name in workloads if name.endswith("/large")]
    return {f"10x-{name}": functools.partial(measure_scaling, name) for name in case_names}
