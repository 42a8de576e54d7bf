"""One JSON object per line, on stderr. Callers pass names and reasons, never bodies or tokens."""

import json
import logging
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError

from podsteward.core.objects import micro_timestamp


class Log:
    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    @property
    def debugging(self) -> bool:
        return self._logger.isEnabledFor(logging.DEBUG)

    def debug(self, message: str, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def fault(self, message: str, **fields: object) -> None:
        """Our own bug, from inside an `except`."""
        self._logger.exception(message, extra={"fields": fields})


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": micro_timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def _without_payload(record: logging.LogRecord) -> bool:
    """aiohttp quotes a malformed request in its traceback, tokens and all."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError):
        record.msg, record.args, record.exc_info = (
            "refused a request that is not valid HTTP",
            (),
            None,
        )
    return True


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warning: at debug they print headers.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("podsteward").setLevel(level.upper())
    logging.getLogger("aiohttp.server").addFilter(_without_payload)
    logging.captureWarnings(True)
