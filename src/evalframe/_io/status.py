"""How a recorded trial ended: as its row states it, or as the text of its error shows."""

import re
from contextlib import suppress
from typing import Any, get_args

from evalframe._core import Status
from evalframe._core.cells import cell_text, is_blank, is_unknown, shown
from evalframe._core.trial import MEASURES
from evalframe._io.tables.table import Row

_STATUSES: dict[str, Status] = {status: status for status in get_args(Status)} | {"success": "ok"}
# Other programs' words for them. After an error, its text says whose fault it was.
_OTHER_WORDS = {
    **dict.fromkeys(("completed", "complete", "done", "finished", "succeeded"), "ok"),
    **dict.fromkeys(("failed", "failure", "errored"), "error"),
    **dict.fromkeys(("skipped", "cancelled", "canceled", "pending"), "unavailable"),
}
_NO_ERROR = ("false", "0", "0.0", "no", "ok", "success", "no error", "{}", "[]")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*")
_TIMES_AND_TOKENS = [name for name in MEASURES if name.endswith(("_s", "_tokens"))]

# A wrong key or a spent quota says as little about the model as an outage does.
_OUTAGE = re.compile(
    r"RateLimit|ThrottlingException|ResourceExhausted|InternalServerError|ServiceUnavailable"
    r"|OverloadedError|ConnectionError|ConnectError|ConnectTimeout|RemoteProtocolError"
    r"|AuthenticationError|ECONNRESET|ECONNREFUSED|ENOTFOUND|EAI_AGAIN|fetch failed"
    r"|insufficient_quota|invalid_api_key|model_not_found|DeploymentNotFound|^Unavailable\b"
    r"|(?i:rate[ _-]limit|too many requests|service unavailable|bad gateway|gateway time-?out"
    r"|connection (error|reset|refused)|overloaded_error|API key is not set)"
)
_CODE = re.compile(
    r"(?i)(?:^|\b(?:error.code|status(?:.code)?|HTTP(?:.?error)?|API.error)\W{1,3})([45]\d\d)\b"
)
_TIMEOUT = re.compile(r"(?i)timeout ?(error|exception)|ReadTimeout|timed out|^timeout\b")


def error_in(cell: Any) -> str | None:
    """The error that a cell reports. Programs have many ways to write that there was none."""
    if is_unknown(cell) or cell_text(cell).strip().casefold() in _NO_ERROR:
        return None
    return cell_text(cell)


def status_in(cell: Any, error: str | None, *, answered: bool) -> Status:
    """The status that a cell states in our words, or else the one that the row implies."""
    if is_blank(cell):
        if error:
            return "error"
        # With no word on why a response is absent, it is neither a failure nor an answer.
        return "ok" if answered else "unavailable"
    status = _STATUSES.get(str(cell).strip().casefold())
    if status is None:
        raise ValueError(
            f"`status` is one of {', '.join(get_args(Status))}, got {shown(cell)}. "
            "Change the values, or rename the column if it means something else."
        )
    return status


def status_of(error: str) -> Status:
    """Whose fault a logged error was. One that is not plainly an outage is the model's."""
    error = error[:2000].strip()
    if error.startswith("AssertionError"):  # a failed test may quote any of the words below
        return "error"
    if code := _CODE.search(error):
        number = int(code[1])
        if number in (401, 402, 408, 409, 429) or number >= 500:
            return "unavailable"
    if _OUTAGE.search(error):
        return "unavailable"
    return "timeout" if _TIMEOUT.search(error) else "error"


def translate_status(row: Row, *, answered: bool) -> None:
    """Rewrite another program's `status`, `error` and `error_code` as `status_in` reads them.

    Also drop the figures that a failed request only seems to have.
    """
    stated = None if is_unknown(row.get("status")) else cell_text(row["status"]).strip().casefold()
    code, message = error_in(row.get("error_code")), error_in(row.get("error"))
    if stated and stated.isdecimal():  # an HTTP status
        code, stated = stated, None
    if message and _FRACTION.fullmatch(message):
        raise ValueError(
            f"`error` says why a trial failed, got {shown(row['error'])}. If it is a score, give "
            "the column another name in `columns`."
        )
    if error := ": ".join(filter(None, [_failing(code), message])):
        row["error"] = error

    status = _OTHER_WORDS.get(stated, stated) if stated else None
    if error and status in (None, "error"):
        status = status_of(error)
    elif status is None and answered:
        status = "ok"
    if status is None or status in _STATUSES:  # any other is refused as it was written
        row["status"] = status

    if status in ("error", "timeout", "unavailable"):
        for name in _TIMES_AND_TOKENS:
            if status == "unavailable" or cell_text(row.get(name)) in ("0", "0.0", "-1"):
                row[name] = None


def _failing(code: str | None) -> str | None:
    """An HTTP status or an exit code, unless it reports a success."""
    if code is None:
        return None
    code = code.removesuffix(".0")
    with suppress(ValueError):  # a name, such as "rate_limit_exceeded"
        if int(code) == 0 or 200 <= int(code) < 300:
            return None
    return code
