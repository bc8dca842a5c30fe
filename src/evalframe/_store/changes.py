"""What differs between two versions of a target, a metric or a case, and how to say it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from evalframe._core import Case
from evalframe._core.addresses import without_addresses
from evalframe._core.fingerprint import Dependency, changed_files, differences
from evalframe._core.plain import digest, plain
from evalframe._core.target import OWN_VERSION
from evalframe._core.text import printable
from evalframe._store.definitions import pack_case
from evalframe._store.rows import MetricInfo, ModelInfo, Versioned
from evalframe._store.values import Encoder

_ANSWERS = ("expected", "context", "expected_tools")
_HASHES = ("code", "factory")  # settings that stand for what the parts name
_UNTRUSTED = "store format 1 did not record all that its code depends on, so an edit can't be seen"


def listed(phrases: Sequence[str]) -> str:
    first, rest = "; ".join(phrases[:3]), phrases[3:]
    return f"{first}; and {len(rest):,} more" if rest else first


def edited_files(info: Versioned, written: Collection[str] = ()) -> list[str]:
    """The files that it read and that differ now. One that a run has written is state."""
    read = {name: hashed for name, hashed in info.files.items() if hashed and name not in written}
    return changed_files(read)


def is_same_but_for_address(old: ModelInfo | MetricInfo, new: ModelInfo | MetricInfo) -> bool:
    """All that can be asked of a version from format 1, which recorded only a server's host."""
    if isinstance(old, ModelInfo) and isinstance(new, ModelInfo):
        settings = [digest(without_addresses(info.description)) for info in (old, new)]
        return settings[0] == settings[1] and old.seed == new.seed
    return old.identity == new.identity


def differ_only_in_code(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """For settings from format 1, and those of today."""
    return not _differing_settings(old, without_code(without_addresses(new)))


def without_code(description: Any) -> Any:
    """Without the hashes of the user's code, and the user's own word for these."""
    if isinstance(description, list):
        return list(map(without_code, description))
    if not isinstance(description, Mapping):
        return description
    dropped = (*_HASHES, OWN_VERSION)
    return {key: without_code(each) for key, each in description.items() if key not in dropped}


def marks_and_judges(info: MetricInfo) -> dict[str, Any]:
    return {key: getattr(info, key) for key in ("threshold", "scale", "higher_is_better", "judges")}


def target_change(name: str, old: ModelInfo, new: ModelInfo, written: Collection[str] = ()) -> str:
    before, after = old.description, new.description
    if OWN_VERSION in before and OWN_VERSION in after:
        before, after = ({"version": each[OWN_VERSION]} for each in (before, after))
    if old.format_1 and (new.parts or OWN_VERSION in after) and differ_only_in_code(before, after):
        return f"the target {name!r} may have changed ({_UNTRUSTED})"
    found = _differing_settings(before, without_addresses(after) if old.format_1 else after)
    if old.seed != new.seed:
        found.append(f"seed: {old.seed} is now {new.seed}")
    return _change("target", name, [*found, *_differing_dependencies(old, new, written)])


def metric_change(name: str, old: MetricInfo, new: MetricInfo, written: Collection[str]) -> str:
    before, after = marks_and_judges(old), marks_and_judges(new)
    found = _differing_settings(before, without_addresses(after) if old.format_1 else after)
    return _change("metric", name, [*found, *_differing_dependencies(old, new, written)])


def _change(kind: str, name: str, phrases: list[str]) -> str:
    return f"the {kind} {name!r} has changed ({listed(phrases) or 'its code or settings'})"


def _differing_dependencies(old: Versioned, new: Versioned, written: Collection[str]) -> list[str]:
    found = []
    if old.parts and new.parts:
        before, after = (
            {n: Dependency(*part) for n, part in info.parts.items()} for info in (old, new)
        )
        found = differences(before, after)
    return found + [printable(f"the file {name}") for name in edited_files(old, written)]


def _differing_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = dict(_settings(old, "")), dict(_settings(new, ""))
    return differences(before, after)


def _settings(value: Any, path: str) -> Iterator[tuple[str, Dependency]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            name = "version" if key == OWN_VERSION else str(key)
            if key not in _HASHES:
                yield from _settings(item, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        for at, item in enumerate(value):
            yield from _settings(item, f"{path}[{at}]")
    else:
        yield path, Dependency(digest(value), "" if value is None else str(value))


class CaseChanges:
    """Compares versions of cases."""

    def __init__(self) -> None:
        self._encoder = Encoder()

    def fields(self, old: Case, new: Case, *, as_text: bool = False) -> set[str]:
        """The columns that differ, with "query" or "turns" for what the target is asked.

        Format 1 kept a date or a set `as_text`, so that is all there is to compare.
        """
        before, after = self._compared(old, as_text), self._compared(new, as_text)
        found = {name for name in before | after if before.get(name) != after.get(name)}
        if "query" in found and len(new.turns) > 1:
            return found - {"query"} | {"turns"}
        return found

    def _compared(self, case: Case, as_text: bool) -> dict[str, str]:
        body = plain(case) if as_text else pack_case(case, self._encoder)
        turns = body["turns"]
        values = {
            **body["columns"],
            "query": [body["history"], [(turn["content"], turn["reset"]) for turn in turns]],
            "expected": [
                body["expected"],
                [turn["expected"] for turn in turns if turn["expected"] is not None],
            ],
            "context": body["context"],
            "expected_tools": body["expected_tools"],
        }
        return {name: digest(value) for name, value in values.items() if value is not None}


def given_to(needs: Iterable[str]) -> set[str]:
    """The fields of a case that can change the reply of a target with these needs."""
    return {"query", "turns", *needs}


def defining(needs: Iterable[str]) -> set[str]:
    """The fields that make a case another one. A column that only sorts the cases does not."""
    return {*given_to(needs), *_ANSWERS}


def case_change(id_: str, fields: Iterable[str]) -> str:
    return f"the case {id_!r} has changed ({', '.join(sorted(fields))})"
