"""The process of a `StockClient`. It reads pickled calls from stdin, and writes their outcomes to stdout."""

import os
import pickle
import signal
import sys
import traceback
import warnings


def catch_error(function, *arguments):
    try:
        function(*arguments)
    except BaseException as error:
        return error
    raise AssertionError("No exception was raised.")


def run_function(url, source, name, arguments):
    """Return the function's result and None, or None and its traceback."""
    from pyspark.sql import SparkSession, functions

    spark = SparkSession.builder.remote(url).create()
    names = {"__name__": "__main__", "F": functions, "catch_error": catch_error}
    try:
        exec(compile(source, "notebook.py", "exec"), names)
        return names[name](spark, *arguments), None
    except BaseException:
        return None, traceback.format_exc()
    finally:
        spark.stop()


def raise_interrupt_while_waiting(_, frame):
    """Raise KeyboardInterrupt once gRPC waits for a response.

    Raised while gRPC starts a call, it can leave the channel's lock held, and the next call blocks for ever.
    """
    # gRPC's functions that wait for a unary response, and for the next one of a stream.
    if frame.f_code.co_name == "_blocking" or frame.f_back.f_code.co_name == "_wait_once":
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.01)


def serve_calls():
    sys.modules["sparkish"] = None
    for signal_number in (signal.SIGINT, signal.SIGALRM):
        signal.signal(signal_number, raise_interrupt_while_waiting)
    warnings.simplefilter("ignore")
    with os.fdopen(os.dup(1), "wb") as outcomes:
        os.dup2(2, 1)
        while sys.stdin.buffer.peek(1):
            pickle.dump(run_function(*pickle.load(sys.stdin.buffer)), outcomes)
            outcomes.flush()


if __name__ == "__main__":
    serve_calls()
