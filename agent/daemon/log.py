"""One JSON object a line, on standard error."""

import json
import logging
from datetime import UTC, datetime

from ...exporters.text import printable
from ..log_writer import log_in_background

_MAX_LENGTH = 4096
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """Whatever a call passes as `extra` becomes a field."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        # An error's text is its cause and then, indented, its next step.
        message, _, next_step = record.getMessage().partition("\n  ")
        fields = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
            "next_step": next_step or None,
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)[-_MAX_LENGTH // 2 :]
        return json.dumps(
            {key: _plain(value) for key, value in fields.items() if value not in (None, "")},
            ensure_ascii=False,
        )


def _plain(value: object) -> object:
    return value if isinstance(value, int | float) else printable(str(value), _MAX_LENGTH)


def log_as_json(level: str) -> None:
    log_in_background(JsonFormatter())
    # Libraries stay at warnings: below that, HTTP clients log headers, tokens among them.
    logging.getLogger("tailsnap").setLevel(level.upper())
