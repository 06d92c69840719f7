"""Runs each case of the wide suite at a small and a large size."""

from inputs import time_call
from main_workloads import warm_up_workers
from sized_workloads import build_sized_workloads
from wide_cases import ACTION_CASES, KEYED_CASES, LARGE_ROW_CASES, NARROW_CASES, SHUFFLE_CASES, STORAGE_CASES
from wide_data import KEY_KINDS, CaseInputs

SMALL_ROW_COUNT = 1_000
LARGE_ROW_COUNT = 500_000


def _time_case(engine, config, keyed_case, is_small):
    case, key_kind = keyed_case
    row_count = SMALL_ROW_COUNT if is_small else config.scale_count(LARGE_ROW_COUNT, SMALL_ROW_COUNT)
    inputs = CaseInputs(engine, config, row_count, key_kind)
    engine.context.setCheckpointDir(config.directory)

    def run_case():
        result = case(inputs)
        if hasattr(result, "mapPartitions"):
            return result.collect() if is_small else result.count()
        return result

    return time_call(run_case)


def prepare_workloads(engine):
    warm_up_workers(engine.context)
    cases = {f"{name}:{kind}": (case, kind) for name, case in KEYED_CASES.items() for kind in KEY_KINDS}
    cases |= {
        name: (case, "int")
        for name, case in (
            NARROW_CASES | SHUFFLE_CASES | ACTION_CASES | STORAGE_CASES | LARGE_ROW_CASES
        ).items()
    }
    return build_sized_workloads(cases, _time_case)
