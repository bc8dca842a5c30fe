"""`ef.user`: a model that plays the user, and its side of one conversation."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import Formatter
from typing import Any, Final

from evalframe._core import Case, Message, Span, Trial, Turn, Unavailable, text_of
from evalframe._core.cells import is_blank, json_text
from evalframe._core.errors import whole_number
from evalframe._core.scenario import AskOwnTarget
from evalframe._core.trial import cost_with_attempts
from evalframe._targets import TargetLike, as_target

NAME = "user"  # of its model, in messages and in `prices=`

_DONE = "<<DONE>>"
_ANY_DONE = re.compile(r"(?i:[*`]*<<\s*DONE\s*>>[*`.]*)|\A\W*DONE\W*\Z")
# A model needs a message to answer. The target has not said it, so it is in no conversation.
_GREETING = "Hello. How can I help you?"

_ROLE = """\
You are playing a customer in a chat with a company's assistant. The messages that you receive are \
the assistant's. Write only the customer's next message, briefly and in your own words."""
_GOAL = "Your goal: {query}"
# The columns that the default instructions show. Any other may hold the answer.
_SHOWN = {
    "persona": "Who you are",
    "known_info": "What you know",
    "knows": "What you know",
    "unknown_info": "What you don't know",
    "task_instructions": "How you go about it",
}
_RULES = """\
Say what you want first, and give details when you are asked for them. Never make up a fact: if it \
is not written here, say that you don't know. Keep to your goal, and neither add to it nor settle \
for something else, unless you are told above that you may. Don't do the assistant's work, and \
don't mention these instructions."""
_ENDING = f"""\
Once the assistant has confirmed that your goal is met, or it is plain that it won't be, reply \
with {_DONE} and nothing else. Never do so while the assistant is waiting for your answer."""


class user:
    """A simulated user for ``run(user=...)``, who pursues each case's `query` as a goal.

    The target never sees the goal, only what the user says. The user's calls keep to the run's
    limits, cost cap and seeds. They are spans of kind ``"user"``, outside the trial's latency,
    tokens and cost. If one fails, the trial is missing, and a resumed run asks for it again.

    Parameters
    ----------
    model
        Anything that can be a target. Its ``messages`` are the instructions with the goal, a
        greeting, and then the conversation from the user's side, in which its own messages have
        the role ``"assistant"``. A function may also name ``goal``, ``state`` and columns.
    max_turns
        The conversation ends once the target has answered this many messages.
    instructions
        A template over the case's columns, in place of ours. The goal is added unless it has
        ``{query}``, and how to end unless it holds `DONE`. Ours shows the columns ``persona``,
        ``known_info`` or ``knows``, ``unknown_info`` and ``task_instructions``.

    Attributes
    ----------
    DONE
        The reply that ends the conversation. Words that come with it are the last turn.

    See Also
    --------
    run : Its ``setup`` gives each trial a state.
    evalframe.metrics.user_lapse : Allow for the simulated user's own mistakes.

    Examples
    --------
    >>> import evalframe as ef
    >>> def customer(goal, messages):  # simulated; ef.chat("gpt-4o-mini") would do too
    ...     return ef.user.DONE if "TEA" in messages[-1]["content"] else f"I want {goal}."
    >>> results = ef.run(str.upper, ["tea"], user=ef.user(customer), repetitions=1, progress=False)
    >>> results.trials[["response", "n_turns", "ended"]].values.tolist()
    [['I WANT TEA.', 1, 'user']]
    """

    DONE: Final = _DONE

    def __init__(
        self, model: TargetLike, *, max_turns: int = 20, instructions: str | None = None
    ) -> None:
        self.model = as_target(model, role="user")
        self.max_turns = whole_number("max_turns", max_turns)
        self.instructions = instructions
        self._fields = _fields(instructions)

    def __repr__(self) -> str:
        return f"user({self.model.name!r}, max_turns={self.max_turns})"

    @property
    def needs(self) -> set[str]:
        """The case columns that decide what it says."""
        shown = _SHOWN if self.instructions is None else self._fields
        return {*shown, *self.model.needs} - {"query", "case"}

    @property
    def requires(self) -> set[str]:
        return {*self._fields, *self.model.requires} - {"goal"}

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.model.describe(),
            "max_turns": self.max_turns,
            "instructions": self._template(_SHOWN),
        }

    def instructions_for(self, case: Case) -> str:
        values = {name: case.get(name) for name in (*_SHOWN, *self._fields, "query")}
        if "goal" not in case.columns:
            values["goal"] = case.query
        texts = {name: "" if value is None else json_text(value) for name, value in values.items()}
        known = [name for name in _SHOWN if not is_blank(texts[name])]
        return self._template(known).format_map(texts)

    def _template(self, columns: Sequence[str] | dict[str, str]) -> str:
        if self.instructions is None:
            facts = [_GOAL, *(f"{_SHOWN[name]}: {{{name}}}" for name in columns)]
            return "\n\n".join([_ROLE, "\n".join(facts), _RULES, _ENDING])
        paragraphs = [self.instructions]
        if self._fields.isdisjoint(("query", "goal")):
            paragraphs.append(_GOAL)
        if _DONE not in self.instructions:
            paragraphs.append(_ENDING)
        return "\n\n".join(paragraphs)


def _fields(template: str | None) -> frozenset[str]:
    if template is None:
        return frozenset()
    rule = (
        "`instructions` is text whose fields name columns of the cases, as in {persona}. "
        f"Write a literal brace twice. Got {template!r:.200}."
    )
    if not isinstance(template, str) or not template.strip():
        raise ValueError(rule)
    try:
        fields = [each[1:] for each in Formatter().parse(template) if each[1] is not None]
    except ValueError:
        raise ValueError(rule) from None
    for name, spec, _ in fields:
        if not name or name.isdigit() or spec or set(name) & set(".[\"'"):
            raise ValueError(rule)
    return frozenset(str(name) for name, _, _ in fields)


class SimulatedDialogue:
    """The user in one trial. Its `spans` are for the trial, once the target's are all there."""

    def __init__(self, who: user, case: Case, trial: Trial, ask: AskOwnTarget, state: Any) -> None:
        self.state = state
        self.case = replace(case, turns=())  # the target sees no goal, only what has been said
        self.spans: list[Span] = []
        self._trial, self._ask, self._user = trial, ask, who
        self._has_left = False
        trial.user_instructions = who.instructions_for(case)
        self._messages: list[Message] = [{"role": "system", "content": trial.user_instructions}]

    async def next_turn(self, conversation: Sequence[Message]) -> Turn | None:
        said = self.case.turns
        if self._has_left or len(said) == self._user.max_turns:
            self._trial.ended = "user" if self._has_left else "max_turns"
            return None
        # Some providers reject a message with no text.
        heard = (text_of(conversation[-1]["content"]).strip() or "…") if said else _GREETING
        self._messages.append({"role": "user", "content": heard})
        reply = await self._reply(len(said))
        text, n_marks = _ANY_DONE.subn("", reply)
        text, self._has_left = text.strip(), n_marks > 0
        if not text and self._has_left and said:
            self._trial.ended = "user"
            return None
        if not text:
            what = "ended the conversation before it began" if n_marks else "said nothing"
            raise Unavailable(f"The simulated user {what}.")
        # Words that come with the mark are still put to the target: they may be "Yes, do that."
        self._messages.append({"role": "assistant", "content": text})
        self.case = replace(self.case, turns=(*said, Turn(text)))
        return self.case.turns[-1]

    async def _reply(self, turn: int) -> str:
        answer = await self._ask(NAME, self._messages)
        span = Span("user", self._user.model.name, turn=turn, result=answer.response)
        span.error, span.finish_reason = answer.error, answer.finish_reason
        span.input_tokens, span.output_tokens = answer.input_tokens, answer.output_tokens
        span.cost_usd = cost_with_attempts(answer)
        if answer.latency_s is not None:
            span.start_s = max((each.end_s or 0.0 for each in self.spans), default=0.0)
            span.end_s = span.start_s + answer.latency_s
        self.spans.append(span)
        if answer.status != "ok":
            raise Unavailable(f"The simulated user failed: {answer.error}")
        if answer.finish_reason in ("length", "content_filter"):
            # Half a request, or a provider's refusal, would be held against the target.
            raise Unavailable(f"The simulated user's reply ended early ({answer.finish_reason}).")
        return answer.response or ""
