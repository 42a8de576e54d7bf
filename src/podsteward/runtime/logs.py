"""One JSON object per line, on stderr. Callers pass names and reasons, never bodies or tokens."""

import json
import logging
import os
import queue
import threading
import time
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError

from podsteward.core import secret_path
from podsteward.core.objects import micro_timestamp
from podsteward.runtime import metrics

MAX_WAITING_LINES = 1000
MAX_FIELD_LENGTH = 8000
_FLUSH_SECONDS = 1


class Log:
    """Log writes messages with named fields."""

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
        """Log our own bug with its traceback, from inside an `except`."""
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
            line["traceback"] = self.formatException(record.exc_info)[-MAX_FIELD_LENGTH:]
        cut = {k: v[:MAX_FIELD_LENGTH] if isinstance(v, str) else v for k, v in line.items()}
        return secret_path.redacted(json.dumps(cut, default=str))


class _DroppingHandler(logging.Handler):
    """_DroppingHandler is a handler that writes from a thread, and drops lines while nobody reads them.

    The standard QueueListener would wait at exit for a write that may never return.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(MAX_WAITING_LINES)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(self.format(record))
        except queue.Full:
            metrics.LOG_LINES_DROPPED.inc()

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            data = f"{self._lines.get()}\n".encode()
            try:
                while data:  # Not through sys.stderr, whose lock the interpreter takes at exit.
                    data = data[os.write(2, data) :]
            except OSError:
                metrics.LOG_LINES_DROPPED.inc()
            self._lines.task_done()


def _without_payload(record: logging.LogRecord) -> bool:
    """Strip a malformed request from aiohttp's record, which would quote it, tokens and all."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, HttpProcessingError):
        record.msg, record.args, record.exc_info = (
            "refused a request that is not valid HTTP",
            (),
            None,
        )
    return True


def configure(level: str) -> None:
    handler = _DroppingHandler()
    handler.setFormatter(_JsonFormatter())
    # Libraries stay at warning: at debug they print headers.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("podsteward").setLevel(level.upper())
    logging.getLogger("aiohttp.server").addFilter(_without_payload)
    logging.captureWarnings(True)
