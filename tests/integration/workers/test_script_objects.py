"""Objects of the main script that pickle by name work in tasks, and cached functions load once per worker."""

import subprocess
import sys
import textwrap

PREAMBLE = """
import functools, os, typing, uuid
from sparkish import SparkContext
sc = SparkContext("local[1]")

def run_tasks(function):
    return sc.range(3, numSlices=3).map(function).collect()
"""


def run_script(tmp_path, source):
    """Run `source` as a script. It contains the assertions, since its objects must belong to `__main__`."""
    path = tmp_path / "job.py"
    path.write_text(PREAMBLE + textwrap.dedent(source))
    process = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_a_cached_function_is_loaded_once_per_worker(tmp_path):
    run_script(
        tmp_path,
        """
        config = {"name": "model"}
        weights = sc.broadcast([1, 2])
        load_count = sc.accumulator(0)

        @functools.cache
        def load_model():
            load_count.add(1)
            return config["name"], sum(weights.value), uuid.uuid4()

        @functools.lru_cache(maxsize=1, typed=True)
        def load_predictor():
            return load_model()

        models = run_tasks(lambda _: load_predictor()) + run_tasks(lambda _: load_model())
        pairs = sc.range(4, numSlices=4).map(lambda number: (0, load_model()))
        models += pairs.reduceByKey(lambda *_: load_predictor()).values().collect()
        assert len(set(models)) == 1 and models[0][:2] == ("model", 3), models
        assert load_count.value == 1
        assert run_tasks(lambda _: load_predictor.cache_parameters())[0] == {"maxsize": 1, "typed": True}
        """,
    )


def test_a_changed_cached_function_returns_no_stale_result(tmp_path):
    run_script(
        tmp_path,
        """
        config = {"factor": 2}

        @functools.cache
        def get_factor():
            return config["factor"]

        @functools.cache
        def scale(number):
            return number * get_factor()

        assert run_tasks(scale) == [0, 2, 4]
        config["factor"] = 3
        assert run_tasks(scale) == [0, 3, 6]

        @functools.cache
        def get_factor():
            return -1

        assert run_tasks(scale) == [0, -1, -2]

        def make_adder(term):
            return functools.cache(lambda number: number + term)

        adders = [make_adder(term) for term in range(20)]
        assert run_tasks(lambda number: [add(number) for add in adders])[1] == list(range(1, 21))
        """,
    )


def test_a_cached_functions_side_effects_are_visible_to_every_task(tmp_path):
    run_script(
        tmp_path,
        """
        registry, model = {}, None

        @functools.cache
        def fill_registry():
            registry["model"] = uuid.uuid4()

        @functools.cache
        def assign_model():
            global model
            model = "loaded"

        class ModelRegistry:
            model, models = None, []

        @functools.cache
        def assign_attribute():
            ModelRegistry.model = "loaded"

        @functools.cache
        def fill_attribute():
            ModelRegistry.models.append("loaded")

        assert run_tasks(lambda _: fill_registry() or list(registry)) == [["model"]] * 3
        list_models = functools.cache(lambda: list(registry))
        assert run_tasks(lambda _: fill_registry() or list_models()) == [["model"]] * 3
        assert run_tasks(lambda _: assign_attribute() or ModelRegistry.model) == ["loaded"] * 3
        assert run_tasks(lambda _: fill_attribute() or ModelRegistry.models) == [["loaded"]] * 3
        assert run_tasks(lambda _: assign_model() or model) == ["loaded"] * 3
        """,
    )


def test_a_tasks_changes_to_a_cached_functions_variables_stay_in_that_task(tmp_path):
    run_script(
        tmp_path,
        """
        words, offset = ["a"], 0

        @functools.cache
        def count_words():
            return len(words), uuid.uuid4()

        @functools.cache
        def get_word_count():
            return count_words()[0]

        assert run_tasks(lambda number: words.extend("b" * (number + 1)) or get_word_count()) == [2, 3, 4]
        assert run_tasks(lambda _: get_word_count()) == [1] * 3
        assert len(set(run_tasks(lambda _: words and count_words()))) == 1

        @functools.cache
        def get_offset():
            return offset

        def assign_offset(number):
            global offset
            offset = number
            return get_offset()

        assert run_tasks(assign_offset) == [0, 1, 2]
        """,
    )


def test_a_cached_function_sees_the_current_attributes_of_a_class(tmp_path):
    run_script(
        tmp_path,
        """
        import abc, dataclasses, enum

        class Config:
            factor = 2

        @functools.cache
        def scale(number):
            return number * Config.factor

        assert sc.parallelize([0], 1).map(scale).collect() == [0]
        Config.factor = 3
        assert run_tasks(lambda _: Config.factor) == [3] * 3
        Config.factor = 2
        assert run_tasks(scale) == [0, 2, 4]

        class Size(enum.Enum):
            SMALL = 1

        @dataclasses.dataclass
        class Model(abc.ABC):
            size: Size = Size.SMALL
            token: object = None
            labels = ["a"]

            def load(self):
                self.token = uuid.uuid4()
                return self

        load_model = functools.cache(lambda: Model().load())
        assert len(set(run_tasks(lambda _: Model and Size and load_model().token))) == 1
        """,
    )


def test_recursive_cached_functions_and_cached_methods_work_in_tasks(tmp_path):
    run_script(
        tmp_path,
        """
        @functools.cache
        def fibonacci(index):
            return index if index < 2 else fibonacci(index - 1) + fibonacci(index - 2)

        assert run_tasks(lambda _: (fibonacci(80), fibonacci.cache_info().misses)) == [
            (23416728348467685, 81)
        ] * 3

        @functools.cache
        def is_even(number):
            return number == 0 or is_odd(number - 1)

        @functools.cache
        def is_odd(number):
            return number != 0 and is_even(number - 1)

        assert run_tasks(lambda n: (is_even(n), is_odd(n))) == [(True, False), (False, True), (True, False)]

        class Model:
            @staticmethod
            @functools.cache
            def load():
                return Model.__name__, uuid.uuid4()

            @functools.lru_cache
            def double(self, number):
                return 2 * number

            @functools.cached_property
            def token(self):
                return uuid.uuid4()

        model = Model()
        assert len(set(run_tasks(lambda _: Model.load()) + run_tasks(lambda _: model.load()))) == 1
        assert run_tasks(model.double) == [0, 2, 4]
        assert run_tasks(lambda _: model.token == model.token) == [True] * 3
        rows = sc.parallelize([Model(), Model()], 2).repartition(1).collect()
        assert [row.double(2) for row in rows] == [4, 4]
        """,
    )


def test_single_dispatch_functions_and_typing_objects_work_in_tasks(tmp_path):
    run_script(
        tmp_path,
        """
        UserId = typing.NewType("UserId", int)
        Parameters = typing.ParamSpec("Parameters")
        Shape = typing.TypeVarTuple("Shape")

        @functools.singledispatch
        def describe(value):
            return "other"

        @describe.register
        def _(value: int):
            return "int"

        class Describer:
            @functools.singledispatchmethod
            def describe(self, value):
                return "other"

            @describe.register
            def _(self, value: int):
                return "int"

        def convert(number, *args: Parameters.args) -> tuple[UserId, *Shape]:
            return UserId(number), describe(number), describe(""), Describer().describe(number)

        assert describe(1) == "int"
        assert run_tasks(convert)[2] == (2, "int", "other", "int")
        """,
    )
