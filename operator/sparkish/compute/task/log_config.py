"""Propagates the driver's `logging` configuration to tasks, in a local property of each job.

Levels and formats apply as in the driver. Records go to the task's standard error, whatever the type of the
driver's handler.
"""

import functools
import io
import logging
import os
import pickle
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from sparkish.compute.serialization.pickling import dumps

LOG_CONFIG_PROPERTY = "spark.sparkish.logConfig"


class _HandlerConfig(NamedTuple):
    level: int
    formatter: logging.Formatter | None
    filters: tuple[Any, ...]
    is_console: bool


class _LoggerConfig(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    filters: tuple[Any, ...] = ()
    handler: _HandlerConfig | None = None


_DEFAULT_LOGGER = _LoggerConfig()
_DEFAULT_ROOT = _LoggerConfig(logging.WARNING)


class LogConfigSender:
    """Encodes the driver's configuration, and caches the result until the configuration changes."""

    def __init__(self) -> None:
        # The last configuration and its encoding, in one field so that threads see them change together.
        self._cache: tuple[object, str] = (logging.NOTSET, {}), ""

    def add_property(self, properties: Mapping[str, str]) -> Mapping[str, str]:
        """Return `properties` with `LOG_CONFIG_PROPERTY` added, unless logging was never configured."""
        config = logging.root.manager.disable, _read_loggers()
        cached_config, encoded_config = self._cache
        if config != cached_config:
            encoded_config = _encode_config(*config)
            self._cache = config, encoded_config
        return {**properties, LOG_CONFIG_PROPERTY: encoded_config} if encoded_config else properties


def _read_loggers() -> dict[str, _LoggerConfig]:
    """Return the configuration of each logger that differs from its default."""
    configs = {}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger) and (
            logger.level
            or logger.handlers
            or logger.filters
            or logger.disabled
            or not logger.propagate
            or logger is logging.root
        ):
            handler = _read_handler(logger) if logger.handlers else None
            fields = logger.level, logger.propagate, logger.disabled, tuple(logger.filters), handler
            if fields != (_DEFAULT_ROOT if logger is logging.root else _DEFAULT_LOGGER):
                configs[logger.name] = _LoggerConfig(*fields)
    return configs


def _read_handler(logger: logging.Logger) -> _HandlerConfig | None:
    """Return the configuration of the logger's first console handler, or else of its first other one."""
    handlers = [
        handler
        for handler in logger.handlers
        if not (isinstance(handler, logging.NullHandler) or _is_discarding_or_capturing(handler))
    ]
    if not handlers:
        return None
    handler = max(handlers, key=_is_console_handler)
    return _HandlerConfig(
        handler.level, handler.formatter, tuple(handler.filters), _is_console_handler(handler)
    )


def _is_discarding_or_capturing(handler: logging.Handler) -> bool:
    """Return whether `handler` writes to a `StringIO` or the null device, as pytest's handlers do."""
    stream = getattr(handler, "stream", None)
    return type(stream) is io.StringIO or getattr(handler, "baseFilename", None) == os.devnull


def _is_console_handler(handler: logging.Handler) -> bool:
    return (
        isinstance(handler, logging.StreamHandler)
        and not isinstance(handler, logging.FileHandler)
        and not _is_discarding_or_capturing(handler)
    )


def _encode_config(disabled_level: int, configs: dict[str, _LoggerConfig]) -> str:
    """Return the value of `LOG_CONFIG_PROPERTY`.

    Each logger is pickled twice: in full, and as a fallback without the formatter and filters, which may be
    user code.
    """
    encoded_loggers = {}
    for name, config in configs.items():
        handler = config.handler and config.handler._replace(formatter=None, filters=())
        try:
            data = dumps(config)
        except Exception as error:
            data = b""
            _warn_about_logger(name, error)
        encoded_loggers[name] = data, config._replace(filters=(), handler=handler)
    return pickle.dumps((disabled_level, encoded_loggers)).hex()


def _warn_about_logger(name: str, error: Exception) -> None:
    logging.getLogger("sparkish").warning(
        "Tasks log without the formatter and filters of logger %r, which cannot be serialized: %s",
        name,
        error,
    )


class _TaskFilter(NamedTuple):
    """Applies a filter from the driver. Accepts the record if the filter raises, as on driver-only state."""

    driver_filter: Any

    def filter(self, record: logging.LogRecord) -> Any:
        try:
            return getattr(self.driver_filter, "filter", self.driver_filter)(record)
        except Exception:
            return True


class _TaskHandler(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to standard error with the level, formatter and filters of a handler in the driver."""

    def __init__(self, config: _HandlerConfig) -> None:
        super().__init__(sys.stderr)
        self.is_console = config.is_console
        self.setLevel(config.level)
        self.setFormatter(config.formatter)
        self.filters = list(map(_TaskFilter, config.filters))

    def format(self, record: logging.LogRecord) -> str:
        try:
            return super().format(record)
        except Exception:  # The format has a field that only the driver's records have.
            return logging.Formatter(logging.BASIC_FORMAT).format(record)


class LogConfigReceiver:
    """Applies the driver's configuration in a worker, by patching the `logging` module.

    Settings that a task makes itself persist until the driver changes the same settings.
    """

    def __init__(self) -> None:
        self._encoded_config = ""
        self._configs: dict[str, _LoggerConfig] = {}
        # Not in `Logger.handlers`: `basicConfig` and much user code add handlers only if that is empty.
        self._handlers: dict[logging.Logger, _TaskHandler] = {}
        self._patch_logging()

    def apply_properties(self, properties: Mapping[str, str]) -> None:
        """Apply the configuration in a job's `properties`, if it differs from the current one."""
        encoded_config = properties.get(LOG_CONFIG_PROPERTY, "")
        if encoded_config == self._encoded_config:
            return
        disabled_level, encoded_loggers = (
            pickle.loads(bytes.fromhex(encoded_config)) if encoded_config else (logging.NOTSET, {})
        )
        configs = {name: _decode_logger(name, *encodings) for name, encodings in encoded_loggers.items()}
        logging.disable(disabled_level)
        for name in self._configs.keys() | configs.keys():
            default = _DEFAULT_ROOT if name == logging.root.name else _DEFAULT_LOGGER
            logger, config = logging.getLogger(name), configs.get(name, default)
            _update_logger(logger, self._configs.get(name, default), config)
            self._handlers.pop(logger, None)
            if config.handler is not None:
                self._handlers[logger] = _TaskHandler(config.handler)
        self._encoded_config, self._configs = encoded_config, configs

    def _select_handlers(self, logger: logging.Logger) -> list[_TaskHandler]:
        """Return the driver's handlers for a record of `logger`, except duplicates of the worker's own."""
        loggers = [logger]
        while loggers[-1].propagate and loggers[-1].parent is not None:
            loggers.append(loggers[-1].parent)
        console_handlers: list[_TaskHandler] = []
        other_handlers: list[_TaskHandler] = []
        has_own_handler = False
        for ancestor in loggers:
            has_own_handler |= any(
                type(own_handler) is not logging.NullHandler for own_handler in ancestor.handlers
            )
            handler = self._handlers.get(ancestor)
            if handler is not None and not any(map(_is_console_handler, ancestor.handlers)):
                (console_handlers if handler.is_console else other_handlers).append(handler)
        return console_handlers or ([] if has_own_handler else other_handlers[:1])

    def _patch_logging(self) -> None:
        """Make loggers also call `_handlers`, and let a task's `basicConfig` replace the root handler."""
        call_own_handlers, basic_config = logging.Logger.callHandlers, logging.basicConfig

        def call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
            handlers = self._select_handlers(logger) if self._handlers else []
            for handler in handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)
            # Without any handler, this would print the record again through `lastResort`.
            if not handlers or logger.hasHandlers():
                call_own_handlers(logger, record)

        @functools.wraps(basic_config)
        def configure_root(**options: Any) -> None:
            # Module-level functions such as `logging.info` call this without options.
            if options or logging.root not in self._handlers:
                self._handlers.pop(logging.root, None)
                basic_config(**options)

        logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign, assignment]
        logging.basicConfig = configure_root


def _decode_logger(name: str, data: bytes, fallback_config: _LoggerConfig) -> _LoggerConfig:
    """Return the configuration pickled in `data`, or `fallback_config` if it is empty or cannot be loaded."""
    try:
        return pickle.loads(data) if data else fallback_config
    except Exception as error:  # For example, the formatter's package is installed only for the driver.
        _warn_about_logger(name, error)
        return fallback_config


def _update_logger(logger: logging.Logger, old_config: _LoggerConfig, new_config: _LoggerConfig) -> None:
    """Apply to `logger` the settings that differ between the configurations, and the new filters."""
    if new_config.level != old_config.level:
        logger.setLevel(new_config.level)
    if (new_config.propagate, new_config.disabled) != (old_config.propagate, old_config.disabled):
        logger.propagate, logger.disabled = new_config.propagate, new_config.disabled
    own_filters = [entry for entry in logger.filters if not isinstance(entry, _TaskFilter)]
    logger.filters = [*own_filters, *map(_TaskFilter, new_config.filters)]
