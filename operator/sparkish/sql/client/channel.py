"""A transport that hands the Connect client's requests to the service by direct calls, without gRPC."""

from collections.abc import Callable, Iterator
from typing import Any

from pyspark.sql.connect import proto
from pyspark.sql.connect.client import ChannelBuilder

from sparkish.errors import UnsupportedError
from sparkish.sql.connect.errors import convert_errors
from sparkish.sql.connect.service import ConnectService


class DirectChannel(ChannelBuilder):
    """Both a channel and its builder. It has the methods of `grpc.Channel` that the client uses."""

    def __init__(self, service: ConnectService) -> None:
        super().__init__()
        self._service = service

    @property
    def host(self) -> str:
        return "localhost"

    def toChannel(self) -> Any:
        return self

    def unary_unary(self, path: str, **options: Any) -> Callable[..., Any]:
        name = path.rpartition("/")[2]
        service = self._service
        handlers: dict[str, Callable[[Any], Any]] = {
            "AnalyzePlan": service.analyze_plan,
            "Config": service.read_config,
            "Interrupt": service.interrupt,
        }

        def call_handler(request: Any, **call_options: Any) -> Any:
            if name not in handlers:
                raise UnsupportedError(f"The Spark Connect call {name} is not supported.")
            with convert_errors():
                return handlers[name](request)

        return call_handler

    stream_unary = unary_unary

    def unary_stream(self, path: str, **options: Any) -> Callable[..., Any]:
        """Return `ExecutePlan`. The only other streaming call is for reattachment, which is disabled."""
        return self._execute_plan

    def close(self) -> None:
        """Do nothing: there is no connection."""

    def _execute_plan(self, request: proto.ExecutePlanRequest, **call_options: Any) -> Iterator[Any]:
        with convert_errors():
            yield from self._service.execute_plan(request)
