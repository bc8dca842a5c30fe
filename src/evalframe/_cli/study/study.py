"""`ef.study`: a study file, ready to run or to read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import pandas as pd

import evalframe as ef
from evalframe._analysis.arguments import By, Kind, Missing, Over, Scale
from evalframe._api.run import StrPath
from evalframe._cli.study.document import Document, read_data
from evalframe._cli.study.explain import describe_ending, explain_gates
from evalframe._cli.study.gates import Gate, StudyVerdict, check_before_run, decide, verdict_of
from evalframe._cli.study.imports import import_reference, importing_from
from evalframe._cli.study.last_run import file_fingerprints, load_last_run, record_last_run
from evalframe._cli.study.metrics import build_metrics
from evalframe._cli.study.targets import build_judges
from evalframe._cli.study.validation import Location
from evalframe._core import Case, Event, Metric, RunStopped, StoreError, Target
from evalframe._engine.prepare import metric_infos, model_infos
from evalframe._engine.stopping import Until
from evalframe._engine.user import user
from evalframe._engine.world import World
from evalframe._io.cases import as_cases
from evalframe._io.cases.layouts import in_our_layout
from evalframe._io.tables.columns import ANSWER_NAMES, CASE_NAMES, CHAT_NAMES, rename
from evalframe._io.tables.files import table_of
from evalframe._results import Results
from evalframe._store.file import store_path
from evalframe._store.study import Study
from evalframe.metrics._apply import Scorer
from evalframe.metrics._define import as_metrics

if TYPE_CHECKING:
    from distributed import Client


class RunOptions(TypedDict, total=False):
    """The options of `ef.run`."""

    setup: Callable[..., object] | None
    user: user | None
    repetitions: int
    concurrency: int
    timeout: float | None
    retries: int
    requests_per_minute: float | None
    max_cost_usd: float | None
    prices: Mapping[str, Any] | None
    seed: int | None
    shuffle_choices: bool
    store: StrPath | None
    name: str | None
    reuse: bool
    redo: str | Sequence[str]
    on_change: Literal["raise", "rerun", "keep"]
    stop: Until | None
    cluster: "int | Client | None"
    on_event: Callable[[Event], object] | None
    progress: bool


class Requirement(TypedDict, total=False):
    """The keywords of `ef.gate`, and the name of a stored run to take as its baseline."""

    value: str
    at_least: float | None
    at_most: float | None
    q: float | None
    baseline: object
    margin: float
    label: str | None
    by: By
    case: str | None
    over: Over
    scale: Scale | None
    kind: Kind | None
    higher_is_better: bool | None
    method: Literal["auto", "strict"]
    clustered_by: str | None
    missing: Missing
    confidence_level: float
    baseline_run: str


def study(path: StrPath) -> "StudyFile":
    """Read and check a study file, in TOML or YAML.

    The file names targets, judges, metrics, cases and gates once, for Python, the command line and
    pytest. Reading it imports none of the study's code and reads no key: only ``run()`` does.

    Parameters
    ----------
    path
        A file that ends in ``.toml``, ``.yaml`` or ``.yml``. The paths and modules that it names
        start from its own folder.

    Returns
    -------
    StudyFile
        With ``run()`` and ``load()`` for the `Results`, and ``gates(results)``,
        ``verdict(results)`` and ``check(results)`` for what the gates make of them.

    Raises
    ------
    ValueError
        On the file's first mistake, with its place. An API key written in the file is one.
    FileNotFoundError
        If there is no such file.

    See Also
    --------
    run : The same run, described in Python.
    gate : What each of the file's gates decides.

    Notes
    -----
    The file has these keys:

    - ``cases``: the path of a file, or a list of cases. ``columns`` maps its names to ours.
    - ``store``: without one, nothing is reused from an earlier run.
    - ``setup``: a function, as ``"module:attribute"``.
    - ``user``: the keys of a target, with ``max_turns`` and ``instructions``.
    - ``run``: the options of `run`, where ``timeout = inf`` is no limit. ``run.stop`` takes the
      keywords of `until` in place of gates, and its decision is then the verdict: ``between``
      passes if the first model is the better, and ``best`` if there is a winner.
    - ``targets``, ``judges``: a table for each name, or just ``name = "module:attribute"``.
    - ``metrics``: a table for each column, or a list such as ``["contains", { use = "rag" }]``.
      Beside ``use``, the keys are the metric's arguments and those of `metric`. ``judge`` may be
      left out if the study has only one.
    - ``gates``: a table for each name, with the keywords of `gate` or ``baseline_run``. ``models =
      ["new"]`` holds only those targets to it.

    A target or judge has one of these keys, and then those that go with it:

    - ``chat``: ``api``, ``base_url`` or ``base_url_env``, ``api_key_env``, ``extra_headers``,
      ``extra_headers_env``, ``extra_query``, ``system`` and ``template``. ``extra_headers_env = {
      X-Token = "MY_TOKEN" }`` reads a header from a variable.
    - ``local``: ``quantization``, ``context_length``, ``threads``, ``system`` and ``template``.
    - ``function``: no others. It may name anything that `run` takes as a target.
    - ``agent``: ``approve``, ``model`` and ``instructions``.
    - ``workflow``: ``approve``.
    - ``panel``, a list of judges: ``vote``, ``weights``, ``repetitions`` and ``skip_decided``.

    ``chat``, ``local`` and ``agent`` also take the usual request fields, such as ``temperature``.
    Rarer ones go in ``extra_body``, so that a misspelt field is caught. A target's ``grid`` holds
    keys that vary.

    Examples
    --------
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = Path(folder.name, "study.toml")
    >>> _ = path.with_name("shout.py").write_text("def answer(query): return query.upper()")
    >>> _ = path.write_text('''
    ... cases = [{ query = "a", expected = "A" }, { query = "b", expected = "B" }]
    ... metrics = ["exact_match"]
    ... targets.loud = "shout:answer"
    ... gates.quality.at_least = 0.9
    ... ''')
    >>> nightly = study(path)
    >>> results = nightly.run(repetitions=1, progress=False)
    >>> nightly.gates(results)[["gate", "model", "estimate", "verdict"]]
          gate model  estimate       verdict
    0  quality  loud       1.0  inconclusive
    >>> folder.cleanup()
    """
    return StudyFile(path)


class StudyFile:
    """The targets, judges, metrics, cases and gates that a file names. Made by `study`.

    Attributes
    ----------
    path : Path
        The study file.
    store : Path or None
        The store that the file names, if it names one.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser().resolve()
        top = self._top = Location(self.path)
        self._data = read_data(top)
        document = self._document = Document.from_file(self._data, top)
        document.check_across_sections(top)
        self._options = document.run.build(top / "run")
        self._gates = {n: gate.build(top / "gates" / n) for n, gate in document.gates.items()}
        self._cases_path = top.resolve(document.cases) if isinstance(document.cases, str) else None
        self.store = top.resolve(document.store) if document.store else None

    def __repr__(self) -> str:
        targets = list(self._document.targets)
        return f"study({self.path.name!r}, targets={targets}, gates={list(self._gates)})"

    def run(self, **options: Unpack[RunOptions]) -> Results:
        """Run the study. `options` are those of `ef.run`, and win over the file's.

        This imports the code that the file names, and reads its keys from the environment. A
        missing one, or a gate that can't be decided, is refused before the first call.

        Parameters
        ----------
        **options
            Such as ``repetitions``, ``store`` or ``on_change``.

        Returns
        -------
        Results
            As from `ef.run`.

        Raises
        ------
        RunStopped
            As `ef.run` does. It carries the finished trials in ``results``.
        """
        document, top = self._document, self._top
        with importing_from(self.path.parent):
            fingerprints = file_fingerprints(self._data, self._cases_path)
            cases = self._read_cases()
            targets = {n: spec.build(top / "targets" / n) for n, spec in document.targets.items()}
            judges = build_judges(document.judges, top / "judges")
            metrics = build_metrics(document.metrics, judges, top / "metrics")
            keywords: dict[str, Any] = {"store": self.store, **self._options, **options}
            if document.setup and "setup" not in options:
                keywords["setup"] = import_reference(document.setup, top / "setup")
            if document.user and "user" not in options:
                keywords["user"] = document.user.build(top / "user")
            with top.in_errors():
                world = World(keywords.get("setup"), keywords.get("user"))
            store = store_path(keywords["store"]) if keywords["store"] else None
            empty = self._no_results(targets, cases, metrics, world)
            check_before_run(self._gates, empty, store, keywords.get("name"), top / "gates")
            try:
                results = ef.run(targets, cases, metrics, **keywords)
            except RunStopped as stopped:
                with suppress(StoreError):
                    record_last_run(stopped.results, fingerprints)
                raise
        try:
            record_last_run(results, fingerprints)
        except StoreError as error:
            raise RunStopped(str(error), results) from error
        return results

    def load(self, store: StrPath | None = None) -> Results:
        """The results of the latest run, without what else its store holds.

        This needs neither the study's code nor its keys.

        Parameters
        ----------
        store
            A store to read in place of the file's own.

        Returns
        -------
        Results
            As that run returned them.

        Raises
        ------
        ValueError
            If the study has not been run, or its targets, judges, metrics or cases have changed
            since. Its gates may change freely.
        """
        path = self._store_to_read(store)
        return load_last_run(path, file_fingerprints(self._data, self._cases_path), self._top)

    def gates(self, results: Results | pd.DataFrame) -> pd.DataFrame:
        """The rows of `ef.gate` for every gate, with its name in ``gate``.

        Parameters
        ----------
        results
            From `run` or `load`, or a frame of trials.

        Returns
        -------
        DataFrame
            One row per gate and group: ``gate``, ``model`` or the gate's other ``by`` columns,
            ``metric``, ``requirement``, ``estimate``, ``ci_low``, ``ci_high``, ``verdict`` and
            the further columns of `ef.gate`. After an early stop, no verdict is ``pass``.
        """
        return decide(results, self._gates)

    def verdict(self, results: Results) -> StudyVerdict:
        """``"pass"`` only if there are gates, all of them pass, and the run was not stopped.

        Parameters
        ----------
        results
            From `run` or `load`.

        Returns
        -------
        str
            ``"pass"``, ``"fail"`` if any gate fails, or else ``"inconclusive"``. In a file with
            ``run.stop``, the decision of that rule stands in for the gates.
        """
        return verdict_of(results, self.gates(results))

    def check(self, results: Results, /, *gates: str, **requirement: Unpack[Requirement]) -> None:
        """Raise an `AssertionError`, with the intervals and the failing cases, unless all pass.

        Parameters
        ----------
        results
            From `run` or `load`.
        *gates
            The names of some of the file's gates.
        **requirement
            One more gate, in the keywords of `ef.gate`. With neither this nor `gates`, all the
            file's gates are checked.

        Raises
        ------
        AssertionError
            If a gate fails or is inconclusive.
        ValueError
            If there is no gate to check.
        """
        __tracebackhide__ = True
        selected = self._select_gates(gates, requirement)
        rows = decide(results, selected)
        verdict = verdict_of(results, rows)
        if verdict == "pass":
            return
        outcome = "failed" if verdict == "fail" else "is inconclusive, which is no pass"
        lines = [f"{self.path.name} {outcome}.", *describe_ending(results)]
        if selected:
            lines += ["", explain_gates(results, selected, rows)]
        raise AssertionError("\n".join(lines))

    def _store_to_read(self, given: StrPath | None) -> Path:
        if not (store := given or self.store):
            raise self._top.error(
                'there is no `store` to read results from. Add store = "study.db" and run the '
                "study, or name the store of an earlier run."
            )
        if not (path := store_path(store)).exists():
            raise self._top.error(f"there is no store at {path}. Run the study first.")
        return path

    def _select_gates(
        self, names: Iterable[str], requirement: Mapping[str, Any]
    ) -> dict[str, Gate]:
        """The gates that are named or stated, or else all of the file's."""
        location, selected = self._top / "gates", {}
        for name in names:
            location.check_name(name, self._gates, "gate")
            selected[name] = self._gates[name]
        if requirement:
            stated = Gate(requirement)
            selected[f"({stated.value})"] = stated
        elif not self._gates and "stop" not in self._options:
            raise location.error(
                "there are none, so nothing can pass. Add [gates.quality] at_least = 0.9."
            )
        return selected or self._gates

    def _read_cases(self) -> list[Case]:
        path, columns = self._cases_path, self._document.columns
        with (self._top / "cases").in_errors():
            if path:
                return as_cases(ef.read_cases(path, columns=columns) if columns else path)
            table = in_our_layout(table_of(self._document.cases, "cases"), "run", columns)
            rename(table, columns, CASE_NAMES, CHAT_NAMES, ANSWER_NAMES)
            return as_cases(table.rows)

    def _no_results(
        self, targets: dict[str, Target], cases: list[Case], metrics: list[Metric], world: World
    ) -> Results:
        """The study as it stands before its first call."""
        with (self._top / "targets").in_errors():
            models = model_infos(targets, cases, world=world)
        with (self._top / "metrics").in_errors():
            scorers = list(map(Scorer, as_metrics(metrics)))
            retrieves = any("passages" in target.reports for target in targets.values())
            infos = metric_infos(scorers, cases, retrieves=retrieves, provides=world.provides)
        by_id = {case.id: case for case in cases}
        run = {
            "id": 0,
            "name": "",
            "models": list(models),
            "cases": list(by_id),
            "repetitions": 1,
            "stopped": None,
        }
        return Results(Study(models, by_id, infos, {}, {name: {} for name in infos}, runs=[run]))
