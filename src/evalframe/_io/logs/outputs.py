"""The output of a task in another tool's log, which may be any value, as a trial's reply."""

from typing import Any

from evalframe._core import Trial
from evalframe._core.cells import clean, json_text
from evalframe._io.cases.chat import final_text, messages_in, user_positions
from evalframe._io.cases.envelopes import is_envelope, opened
from evalframe._io.cases.fields import calls_made
from evalframe._io.cases.wrappers import is_structure, wrapped_text
from evalframe._io.logs.log import Log

_AS_JSON = (
    "Some outputs in the log are objects or lists, and are read as JSON text. To score one of "
    "their fields, put it into the column `response` of the trials, and give those to ef.score."
)
_AS_FIELD = (
    "Some outputs in the log are objects, of which the field {!r} is read as the response. The "
    "column `whole_output` has the rest."
)


def add_reply(trial: Trial, output: Any, expected: Any, log: Log) -> None:
    """End the trial's conversation with this output. The log warns of any guess about it."""
    output, warning = clean(output), None
    if output is None:
        return
    if not isinstance(output, str) and is_envelope(output):
        found = opened(output)
        # Several choices, or none, are no one reply.
        if messages_in(found.get("response")):
            output = found["response"]
            trial.reasoning = found.get("reasoning")
            trial.finish_reason = found.get("finish_reason")
    if said := _said(output):
        trial.response = final_text(said) or ""
        trial.conversation += said
        trial.spans += calls_made(said)
        return
    if wrapped := wrapped_text(output, expected):
        trial.columns["whole_output"] = output
        warning, output = _AS_FIELD.format(wrapped[0]), wrapped[1]
    elif isinstance(output, list | dict) and not is_structure(expected) and output != expected:
        warning = _AS_JSON
    if warning and warning not in log.warnings:
        log.warnings.append(warning)
    trial.response = json_text(output)
    trial.conversation.append({"role": "assistant", "content": trial.response})


def _said(output: Any) -> list[Any]:
    """The messages after the user's last, if the output is chat messages."""
    try:
        messages = [] if isinstance(output, str) else messages_in(output) or []
    except ValueError:  # data that merely has a field `role`
        return []
    asked = user_positions(messages)
    said = messages[asked[-1] + 1 :] if asked else messages
    return said if any(message["role"] == "assistant" for message in said) else []
