"""From store format 1 to format 2.

Format 1 had one study. Each trial and score carried a hash of the definitions that it answered,
and was shown while these were the latest. Here each run gets the trials that it made or can be
seen to have reused. The last run of each model also gets all that format 1 showed of that model.

The same file always gives the same ids, since results that were read from a migrated copy may be
scored into the file later.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, cast

from evalframe._core import Case, Message, Trial, Turn
from evalframe._core.plain import digest
from evalframe._core.reasoning import HINTS, separate_reasoning
from evalframe._core.registry import SUITES
from evalframe._store import schema, validation
from evalframe._store.contents import Writes, counts_of
from evalframe._store.definitions import CaseList
from evalframe._store.figures import BlockLayout
from evalframe._store.rows import (
    Key,
    MetricInfo,
    ModelInfo,
    ScoreRow,
    TrialRow,
    pack_columns,
    to_json,
)
from evalframe._store.runs import RunRecord, first_id, next_name
from evalframe._store.study import FIRST_MEASURED, Study, input_digest

TABLES = {
    # The last body of a kind and name is the current one.
    "definitions": "(kind TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL)",
    "runs": "(id INTEGER PRIMARY KEY, body TEXT NOT NULL)",
    "trials": """(
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, case_id TEXT NOT NULL,
        repetition INTEGER NOT NULL, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        response TEXT, error TEXT, latency_s REAL, ttft_s REAL, input_tokens INTEGER,
        output_tokens INTEGER, cost_usd REAL, attempts INTEGER, started_at REAL,
        detail TEXT NOT NULL, UNIQUE (repetition, model, case_id, fingerprint))""",
    "scores": """(
        trial INTEGER, metric TEXT, fingerprint TEXT, value REAL, passed INTEGER,
        status TEXT NOT NULL, parts TEXT NOT NULL,
        PRIMARY KEY (trial, metric, fingerprint)) WITHOUT ROWID""",
    # What judges have replied, by a hash of the question.
    "answers": """(
        trial INTEGER, question TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, question)) WITHOUT ROWID""",
    "labels": """(
        trial INTEGER, metric TEXT, body TEXT NOT NULL,
        PRIMARY KEY (trial, metric)) WITHOUT ROWID""",
}


def _typed(kinds: str, *columns: str) -> str:
    listed = ", ".join(map(repr, kinds.split()))
    return " AND ".join(f"typeof({column}) IN ({listed})" for column in columns)


# Whether a row's values are of the right kind, since SQLite lets any column hold anything.
_SOUND_TRIAL = f"""
    {_typed("text", "model", "case_id", "fingerprint", "detail")}
    AND {_typed("text null", "response", "error")}
    AND {_typed("real null", "latency_s", "ttft_s", "cost_usd", "started_at")}
    AND {_typed("integer null", "input_tokens", "output_tokens", "attempts")}
    AND {_typed("integer", "repetition")}
    AND status IN ('ok', 'error', 'timeout', 'unavailable')"""
_SOUND_SCORE = f"""
    {_typed("integer", "trial")} AND {_typed("text", "metric", "fingerprint", "parts")}
    AND {_typed("real null", "value")} AND ifnull(passed, 0) IN (0, 1)
    AND status IN ('ok', 'not_applicable', 'error')"""

_NEAR_NS = 60 * 10**9  # a trial's id counts up from just before its run's
_MOST_COMBINATIONS = 100_000  # of the versions of one model and of one case


def migrate(db: sqlite3.Connection) -> None:
    db.execute("PRAGMA legacy_alter_table = ON")  # leaves the user's own views as they are
    for table in TABLES:
        schema.check_pages(db, table)
        db.execute(f"ALTER TABLE {table} RENAME TO format_1_{table}")
    schema.create_tables(db)
    _Migration(db).write()
    for table in TABLES:
        db.execute(f"DROP TABLE format_1_{table}")


class _Answered(NamedTuple):
    """A trial with the versions that it answers, as positions in the lists of versions."""

    row: TrialRow
    model: int
    case: int


@dataclass
class _Holding:
    """A run's trials, which must agree on the version of each model and case."""

    record: RunRecord
    models: dict[str, int] = field(default_factory=dict)
    cases: dict[str, int] = field(default_factory=dict)
    trials: dict[Key, TrialRow] = field(default_factory=dict)

    def take(self, trial: _Answered) -> bool:
        row, model, case = trial
        key = row.model, row.case, row.repetition
        agrees = (
            self.models.get(row.model, model) == model and self.cases.get(row.case, case) == case
        )
        if key in self.trials or not agrees:
            return False
        self.models[row.model], self.cases[row.case], self.trials[key] = model, case, row
        return True


class _Migration:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # The versions of each, of which the last is the current one.
        self._models: defaultdict[str, list[ModelInfo]] = defaultdict(list)
        self._cases: defaultdict[str, list[Case]] = defaultdict(list)
        self._metrics: defaultdict[str, list[MetricInfo]] = defaultdict(list)
        self._records = list(self._read_runs())
        self._read_definitions()
        self._versions_of = cache(self._match)
        self._score_hash = cache(self._hash_for_score)
        self._trials = list(self._read_trials())
        # Below the id of any run, which is a time.
        counts = db.execute("SELECT count(*), total(value) FROM format_1_scores").fetchone()
        seen = [
            counts,
            [run["id"] for run in self._records],
            [row.id for row, _ in self._trials[:99]],
        ]
        self._first_id = int(digest(seen), 16) >> 6
        self._scores: dict[tuple[int, str, str], ScoreRow] = {}

    def write(self) -> None:
        self._copy_texts()
        rows, holdings = self._by_run()
        holdings += self._whole(rows, holdings)
        records = self._named()
        writes, case_lists = Writes(), {}
        for holding in holdings:
            study = self._study(holding, records)
            versions = tuple(holding.cases.items())
            if versions not in case_lists:
                case_lists[versions] = CaseList(study.cases)
            holding.record["counts"] = counts_of(study, holding.record, study.models)
            contents = writes.contents(study, case_lists[versions], study.models, study.metrics)
            writes.add(holding.record, contents)
        held = {holding.record["id"] for holding in holdings}
        for record in records:
            if record["id"] not in held:
                writes.add(record, None)

        trials, scores = list(rows.values()), list(self._scores.values())
        layout = BlockLayout(
            dict.fromkeys(row.model for row in trials),
            dict.fromkeys(row.case for row in trials),
            dict.fromkeys(row.metric for row in scores),
        )
        writes.definitions += layout.definitions
        schema.insert(self._db, {**writes.rows(), "figures": layout.blocks(trials, scores)})

    # Reading

    def _read_runs(self) -> Iterator[RunRecord]:
        for id_, body in self._db.execute("SELECT id, body FROM format_1_runs ORDER BY id"):
            record = validation.parse_run(body)
            yield record | {"id": id_, "format_1": True}

    def _read_definitions(self) -> None:
        seeds = {name: run.get("seed") for run in self._records for name in run.get("models", ())}
        query = "SELECT kind, name, body FROM format_1_definitions ORDER BY rowid"
        for kind, name, text in self._db.execute(query):
            if not isinstance(name, str):
                raise ValueError("a name is not text")
            if kind == "model":
                body = validation.parse_model(text)
                was_run = body["description"] != {"kind": "recorded"}
                body["identity"] = digest(body["description"]) if was_run else ""
                self._models[name].append(ModelInfo(**body, seed=seeds.get(name), format_1=True))
            elif kind == "case":
                body = validation.parse_case(text)
                turns = tuple(Turn(**turn) for turn in body["turns"])
                case = Case(**{**body, "turns": turns, "history": tuple(body["history"])})
                if case.id != name:
                    raise ValueError("a case is stored under another's name")
                self._cases[name].append(case)
            elif kind == "metric":
                info = MetricInfo(**validation.parse_metric(text), format_1=True)
                self._metrics[name].append(info)
            else:
                raise ValueError(f"it defines a {kind!r}")

    def _read_trials(self) -> Iterator[tuple[TrialRow, str]]:
        """Each without its text, and with its hash."""
        query = f"""SELECT {_SOUND_TRIAL}, id, model, case_id, repetition, status, fingerprint,
            iif(instr(detail, '"columns":') OR instr(detail, '"context":'), detail, NULL),
            {", ".join(FIRST_MEASURED)} FROM format_1_trials ORDER BY id"""
        for (
            is_sound,
            id_,
            model,
            case,
            repetition,
            status,
            hashed,
            text,
            *numbers,
        ) in self._db.execute(query):
            if not is_sound:
                raise ValueError(f"trial {id_} has a value of the wrong kind")
            cells: dict[str, Any] = dict(zip(FIRST_MEASURED, numbers, strict=True))
            if text:
                detail = validation.parse_detail(text)
                cells["columns"] = pack_columns(detail.get("columns", {}))
                cells["has_columns"] = cells["columns"] is not None
                cells["retrieved"] = any("context" in turn for turn in detail.get("turns", ()))
            yield TrialRow(id_, 0, model, case, repetition, status, **cells), hashed

    def _copy_texts(self) -> None:
        db = self._db
        db.execute(
            "INSERT INTO trials (id, response, error, detail) "
            "SELECT id, response, error, detail FROM format_1_trials"
        )
        changed = self._separate_reasoning()
        own = [(row.columns, row.id) for row, _ in self._trials if row.has_columns]
        db.executemany("UPDATE trials SET columns = ? WHERE id = ?", own)
        db.execute("INSERT INTO answers SELECT * FROM format_1_answers")
        db.execute("INSERT INTO labels (trial, metric, body) SELECT * FROM format_1_labels")
        schema.insert(db, {"scores": self._read_scores(changed)})

    def _separate_reasoning(self) -> set[int]:
        """Format 1 left thoughts in the replies. Returns the ids of the trials that had any."""
        changed = set()
        likely = " OR ".join(f"response LIKE '%{h}%' OR detail LIKE '%{h}%'" for h in HINTS)
        for (id_,) in self._db.execute(f"SELECT id FROM trials WHERE {likely}").fetchall():
            query = "SELECT response, detail FROM trials WHERE id = ?"
            response, text = self._db.execute(query, (id_,)).fetchone()
            detail = validation.parse_detail(text)
            # A message without content stands for the response, or for a turn of the case.
            messages = [
                each if "turn" in each else {"content": response, **each}
                for each in detail["conversation"]
            ]
            turns = detail.get("turns") or [{} for each in messages if "turn" in each]
            conversation = cast(list[Message], messages).copy()
            trial = Trial("", "", 0, response=response, conversation=conversation, turns=turns)
            separate_reasoning(trial)
            if (trial.response, trial.conversation) == (response, messages):
                continue
            detail |= {"conversation": trial.conversation, "turns": trial.turns}
            measured = {"reasoning": trial.reasoning, "finish_reason": trial.finish_reason}
            self._db.execute(
                "UPDATE trials SET response = ?, detail = ?, measured = ? WHERE id = ?",
                (trial.response, to_json(detail), to_json(measured), id_),
            )
            changed.add(id_)
        return changed

    def _read_scores(self, had_thoughts: set[int]) -> Iterator[tuple[int, None, str]]:
        query = f"SELECT {_SOUND_SCORE}, * FROM format_1_scores ORDER BY trial, metric, fingerprint"
        for id_, found in enumerate(self._db.execute(query), self._first_id):
            is_sound, trial, metric, hashed, value, passed, status, parts = found
            if not is_sound:
                raise ValueError("a score has a value of the wrong kind")
            if trial in had_thoughts and status == "ok":
                parts = _withdrawn(parts)
                value, passed, status = None, None, "error"
            row = ScoreRow(id_, 0, trial, metric, value, passed, status, "")
            self._scores[trial, metric, hashed] = row
            yield id_, None, parts

    # What a hash stood for

    def _match(self, model: str, case: str, hashed: str) -> tuple[int, int] | None:
        """The latest versions of the model and of the case that give this hash."""
        models, cases = self._models.get(model, []), self._cases.get(case, [])
        if len(models) * len(cases) > _MOST_COMBINATIONS:
            raise ValueError(f"it has {len(models):,} versions of one model")
        for at in reversed(range(len(models))):
            target = digest(models[at].description)
            for version in reversed(range(len(cases))):
                if input_digest(target, cases[version], models[at].needs) == hashed:
                    return at, version
        return None

    def _hash_for_score(self, metric: str, at: int, case_id: str, version: int) -> str:
        info, case = self._metrics[metric][at], self._cases[case_id][version]
        expected = [turn.expected for turn in case.turns if "expected" in info.needs]
        return digest([info.identity, [case.get(name) for name in info.needs], expected])

    # Runs

    def _by_run(self) -> tuple[dict[int, TrialRow], list[_Holding]]:
        """Every trial with the run that made it, by id, and what each run had."""
        rows: dict[int, TrialRow] = {}
        made: defaultdict[int, list[_Answered]] = defaultdict(list)
        asked = defaultdict(list)
        for record in self._records:
            for model in record.get("models", ()):
                asked[model].append(record)
        for row, hashed in self._trials:
            rows[row.id] = row = row._replace(run=self._maker(row, asked[row.model])["id"])
            if versions := self._versions_of(row.model, row.case, hashed):
                made[row.run].append(_Answered(row, *versions))

        holdings: list[_Holding] = []
        earlier: list[_Answered] = []
        for record in list(self._records):
            own = [_Holding(record)]
            for trial in made[record["id"]]:
                if not any(holding.take(trial) for holding in own):
                    own.append(_Holding(self._new_record(record["id"])))
                    own[-1].take(trial)
            if "models" in record:
                _add_reused(own[0], earlier)
            earlier += made[record["id"]]
            holdings += [holding for holding in own if holding.trials]
        for holding in holdings:
            if "models" not in holding.record:
                holding.record["imported"] = list(holding.models)
        return rows, holdings

    def _maker(self, row: TrialRow, asked: list[RunRecord]) -> RunRecord:
        """The id of a trial from elsewhere is a hash, which tells nothing of its run."""
        if asked:
            nearest = min(asked, key=lambda record: abs(record["id"] - row.id))
            return nearest if abs(nearest["id"] - row.id) < _NEAR_NS else asked[-1]
        scoring = next((record for record in self._records if "models" not in record), None)
        return scoring or self._new_record(self._first_id)

    def _new_record(self, near: int) -> RunRecord:
        taken = {record["id"] for record in self._records}
        while near in taken:
            near += 1
        self._records.append(record := {"id": near, "format_1": True})
        self._records.sort(key=lambda each: each["id"])
        return record

    def _whole(self, rows: dict[int, TrialRow], holdings: list[_Holding]) -> list[_Holding]:
        """All that format 1 showed, as a continuation of each model's last run."""
        shown = defaultdict(list)
        for row, hashed in self._trials:
            if row.model in self._models and row.case in self._cases:
                current = len(self._models[row.model]) - 1, len(self._cases[row.case]) - 1
                if self._versions_of(row.model, row.case, hashed) == current:
                    shown[row.model].append(_Answered(rows[row.id], *current))
        last = {
            model: record
            for record in self._records
            for model in record.get("models") or record.get("imported", ())
        }
        ids = {trial.row.id for trials in shown.values() for trial in trials}
        # Such a run keeps its own rows, which the continuation would hide.
        superseded = {
            (holding.record["id"], row.model)
            for holding in holdings
            for row in holding.trials.values()
            if row.id not in ids
        }
        cases = {id_: len(versions) - 1 for id_, versions in self._cases.items()}
        found: dict[tuple[int, bool], _Holding] = {}
        for model in (name for name in self._models if name in last):
            run = last[model]
            key = run["id"], (run["id"], model) in superseded
            if key not in found:
                record = self._new_record(self._records[-1]["id"])
                record |= {"whole": True, "imported": []}
                if "timeout" in run and "models" in run:
                    record["timeout"] = run["timeout"]
                if not key[1]:
                    record["resumes"] = run["id"]
                found[key] = _Holding(record, cases=cases)
            found[key].record["imported"].append(model)
            found[key].models[model] = len(self._models[model]) - 1
            for trial in shown[model]:
                found[key].take(trial)
        return list(found.values())

    def _named(self) -> list[RunRecord]:
        names: dict[int, str] = {}
        for at, record in enumerate(self._records):
            if first_id(record) not in names:
                names[first_id(record)] = next_name(self._records[:at])
            record["name"] = names[first_id(record)]
        return self._records

    def _study(self, holding: _Holding, records: list[RunRecord]) -> Study:
        cases = {id_: self._cases[id_][version] for id_, version in holding.cases.items()}
        models = {name: self._models[name][version] for name, version in holding.models.items()}
        study = Study(models, cases, trials=holding.trials, runs=records)
        for name, versions in self._metrics.items():
            # Which version a run applied is not recorded, so it gets the latest that scored it.
            for at in reversed(range(len(versions))):
                keys = (
                    (row.id, name, self._score_hash(name, at, row.case, holding.cases[row.case]))
                    for row in holding.trials.values()
                )
                scores = {key[0]: self._scores[key] for key in keys if key in self._scores}
                if scores or holding.record.get("whole"):
                    study.metrics[name], study.scores[name] = versions[at], scores
                    break
        _recognise_suites(study)
        return study


def _withdrawn(parts: str) -> str:
    """The parts of a score of thoughts, as missing ones that still tell what they were."""
    withdrawn = []
    for part in validation.parse_parts(parts):
        score, _ = part.pop("score", None), part.pop("passed", None)
        if score is not None:
            told = f"Score it again: the score of this reply with its thoughts in it was {score}."
            part |= {"status": "error", "reason": f"{told} {part.get('reason') or ''}".strip()}
        withdrawn.append(part)
    return to_json(withdrawn)


def _add_reused(holding: _Holding, earlier: list[_Answered]) -> None:
    """Where a run made no trial of a model, its version is unknown, and it gets none."""
    cases, n = set(holding.record["cases"]), holding.record["repetitions"]
    for trial in earlier[::-1]:
        row = trial.row
        if row.model in holding.models and row.case in cases and row.repetition < n:
            holding.take(trial)
    order = {name: at for at, name in enumerate(holding.record["cases"])}
    holding.cases = dict(sorted(holding.cases.items(), key=lambda pair: order.get(pair[0], -1)))


def _recognise_suites(study: Study) -> None:
    """Format 1 recorded no suite. Ours are told by their metrics and a column of their cases."""
    metrics, columns = study.metrics, study.case_columns()
    for name, suite in SUITES.items():
        alike = all(each in metrics and metrics[each].unit == suite.unit for each in suite.metrics)
        if alike and suite.column in columns:
            for each in suite.metrics:
                metrics[each] = replace(metrics[each], suite=metrics[each].suite or name)
