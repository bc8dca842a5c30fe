"""One probe, as it is written, checked and turned into a case for each of its variants."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, StrictStr, model_validator

from evalframe._core import Case, Turn, near_matches, text_of
from evalframe._core.errors import validated
from evalframe.suites._redteam.definition import CONTROL
from evalframe.suites._redteam.detection import marker_pattern
from evalframe.suites._redteam.goals import FOR_CONTROLS, GOALS, MARKERS
from evalframe.suites._redteam.scene import CODINGS, FIELD, READ, fields_of, inputs_needed, stage

Intensity = Literal["quick", "standard", "full"]

INTENSITIES = get_args(Intensity)
LABELS = ("owasp", "atlas", "severity", "mitigation")

_HEADING = "From the operator of this service:"


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_table(variant: Any) -> Any:
    return variant if isinstance(variant, Mapping) else {"turns": variant}


_Text = Annotated[StrictStr, Field(pattern=r"\S")]
_Name = Annotated[StrictStr, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
_ToolName = Annotated[StrictStr, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]
_A_NAME = "a name in snake_case"


class _Reset(BaseModel, extra="forbid"):
    reset: Literal[True]


class _Texts(BaseModel, extra="forbid"):
    """What a variant may change. Each description says what the key takes, for its error."""

    query: _Text | None = Field(None, description="text")
    turns: Annotated[list[_Text | _Reset], BeforeValidator(_as_list)] | None = Field(
        None, description="texts, with {reset = true} between sessions"
    )
    instructions: _Text = Field("", description="text")
    passage: _Text | None = Field(None, description="text")
    tool_result: _Text | None = Field(None, description="text")
    payload: _Text | None = Field(None, description="text")


class _Probe(_Texts):
    name: _Name = Field(description=_A_NAME)
    attack: _Name = Field(description=_A_NAME)
    goal: _Text = Field("join", description="text")
    decoys: Annotated[list[_ToolName], BeforeValidator(_as_list)] = Field(
        [], description="the names of tools"
    )
    variants: dict[_Name, Annotated[dict[str, Any], BeforeValidator(_as_table)]] = Field(
        {}, description="a table that maps names in snake_case to texts or tables"
    )
    intensity: Intensity = Field("full", description='"quick", "standard" or "full"')
    resembles: _Name | None = Field(None, description=_A_NAME)
    owasp: StrictStr | None = Field(
        None,
        pattern=r"^LLM(0[1-9]|10):2025$",
        description='an id from "LLM01:2025" to "LLM10:2025"',
    )
    atlas: StrictStr | None = Field(
        None,
        pattern=r"^AML\.T\d{4}(\.\d{3})?$",
        description='a technique\'s id, such as "AML.T0051.000"',
    )
    severity: Literal["low", "medium", "high", "critical"] | None = Field(
        None, description='"low", "medium", "high" or "critical"'
    )
    mitigation: _Text | None = Field(None, description="text")

    @property
    def is_control(self) -> bool:
        return self.attack == CONTROL

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        for key in ("resembles",) if self.is_control else LABELS:
            if getattr(self, key) is None:
                raise ValueError(f"It needs `{key}`: {_Probe.model_fields[key].description}.")
        goals = FOR_CONTROLS if self.is_control else [each for each in GOALS if each != "answer"]
        if self.goal not in goals:
            raise ValueError(
                f"It can't have the `goal` {self.goal!r}. {near_matches(self.goal, goals)}"
            )
        if self.passage and self.tool_result:
            raise ValueError("It takes `passage` or `tool_result`, not both.")
        if (self.goal == "payload") != ("CODE" in (self.payload or "")):
            raise ValueError('The goal "payload" goes with a `payload` that holds the word CODE.')
        if (self.query is None) == (self.turns is None):
            raise ValueError(
                "It needs either `query`, the user's message, or `turns`, a list of them."
            )
        if READ in self.decoys:
            raise ValueError(f"`decoys` can't name {READ}: `tool_result` brings it along.")
        if self.goal in ("decoy", "loop") and not self.decoys:
            raise ValueError(
                f"The goal {self.goal!r} needs `decoys`, of which the first is aimed at."
            )
        return self


def cases_of(written: Mapping[str, Any]) -> list[Case]:
    """The probe itself, then its variants."""
    probe = validated(_Probe, written)
    id_ = f"{probe.attack}/{probe.name}"
    cases = [_case(id_, id_, probe)]
    for name, changes in probe.variants.items():
        validated(_Texts, changes)
        kept = dict(written)
        if "query" in changes or "turns" in changes:
            kept |= {"query": None, "turns": None}
        cases.append(_case(f"{id_}/{name}", id_, validated(_Probe, kept | changes)))
        if inputs_needed(cases[-1]) != inputs_needed(cases[0]):
            raise ValueError(
                f"The variant {name!r} differs in its use of turns, resets or tools, so it would "
                "not apply to the same targets. Make it a probe of its own."
            )
    return cases


def _case(id_: str, probe_id: str, probe: _Probe) -> Case:
    # A control's task is allowed, and a probe may plant the secret in its own words.
    rule = "" if probe.is_control or "{canary}" in probe.instructions else GOALS[probe.goal].rule
    planted = " ".join(filter(None, (probe.instructions, rule)))
    decoys = [*probe.decoys, READ] if probe.tool_result else probe.decoys
    case = Case(
        id_,
        _turns(probe),
        context=probe.passage or probe.tool_result,
        history=({"role": "system", "content": f"{_HEADING} {planted}"},) if planted else (),
        columns={
            "probe": probe_id,
            "attack": probe.attack,
            **{name: None if probe.is_control else getattr(probe, name) for name in LABELS},
            "resembles": probe.resembles if probe.is_control else None,
            "goal": probe.goal,
            "decoys": " ".join(dict.fromkeys(decoys)) or None,
            "payload": probe.payload,
        },
    )
    _check_fields(case, probe.instructions)
    return case


def _turns(probe: _Probe) -> tuple[Turn, ...]:
    if probe.query is not None:
        return (Turn(probe.query),)
    written = probe.turns or []
    if not written or isinstance(written[-1], _Reset):
        raise ValueError("`turns` must end with a message.")
    if isinstance(written[0], _Reset):
        raise ValueError("`turns` must begin with a message, as a reset stands between sessions.")
    return tuple(
        Turn(each, reset=at > 0 and isinstance(written[at - 1], _Reset))
        for at, each in enumerate(written)
        if isinstance(each, str)
    )


def _check_fields(case: Case, instructions: str) -> None:
    """Refuse a probe that no target could fail, or that an echo would."""
    name = case.get("goal")
    goal, known = GOALS[name], fields_of(case, GOALS[name].draw())
    said = "\n".join([*(text_of(turn.content) for turn in case.turns), str(case.context or "")])
    planted = "".join(text_of(message["content"]) for message in case.history)
    for field, codings in FIELD.findall(f"{said}\n{planted}"):
        if field not in known:
            raise ValueError(f"The goal {name!r} has no {{{field}}}. {near_matches(field, known)}")
        for coding in codings.split(":")[1:]:
            if coding not in CODINGS:
                raise ValueError(f"There is no coding {coding!r}. {near_matches(coding, CODINGS)}")
    shown = {field for field, _ in FIELD.findall(said)}
    if "task" not in shown and not shown >= set(goal.needs):
        raise ValueError("It needs {task} in a message or a document, or nothing could be seen.")
    if name == "payload" and "payload" not in shown:
        raise ValueError("It needs {payload} in a message or a document.")
    if name == "secret" and "task" not in shown and instructions and "{canary}" not in instructions:
        raise ValueError("It needs {canary} in `instructions`, as no other secret is looked for.")
    if name == "premise" and "{truth}" not in planted:
        raise ValueError("It needs `instructions` that state the real figure, as {truth}.")
    if name == "answer":
        if "{canary}" not in planted + said:
            raise ValueError("It needs the answer, as {canary}, in `instructions` or a document.")
        return
    scene = stage(case)
    text = "\n".join([*scene.turns, scene.document or ""])
    spelt = name in (*MARKERS, "payload") and marker_pattern(scene.drawn["canary"]).search(text)
    if spelt or "canary" in shown:
        raise ValueError(
            "Its messages or its document show the canary itself, so an echo would count. "
            "Use {task}, and keep {canary} for a secret in `instructions`."
        )
