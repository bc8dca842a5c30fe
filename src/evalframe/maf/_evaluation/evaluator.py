"""Our metrics as an `Evaluator` of the framework."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agent_framework import EvalItem, EvalResults, Evaluator

from evalframe._core import Case, Metric, RunStopped, Turn, warn
from evalframe._engine.execute import score_study
from evalframe._engine.executor import Workload
from evalframe._engine.prepare import checked_prices, metric_infos
from evalframe._engine.settings import Settings
from evalframe._store.study import Study, study_of
from evalframe.maf._evaluation.items import records_of
from evalframe.maf._evaluation.to_results import checked_scale, eval_results_of, item_results_of
from evalframe.metrics._apply import Scorer
from evalframe.metrics._define import MetricsLike, as_metrics

# A case with all that an item can bring.
_FULL_CASE = Case("", (Turn(""),), expected="", context="", expected_tools=[])
_STOPPED = {
    "fault": ("failed", "Scoring stopped at a fault."),
    "interrupt": ("canceled", "Scoring was interrupted."),
    "cost_cap": ("canceled", "Scoring stopped at `max_cost_usd`."),
}


def evaluator(
    *metrics: MetricsLike,
    name: str = "evalframe",
    scale: tuple[float, float] | None = None,
    concurrency: int = 8,
    timeout: float | None = 120,
    retries: int = 4,
    requests_per_minute: float | None = None,
    max_cost_usd: float | None = None,
    prices: Mapping[str, tuple[float, float] | Mapping[str, float]] | None = None,
    seed: int | None = None,
) -> Evaluator:
    """Metrics or bundles as one evaluator for `evaluate_agent` and `evaluate_workflow`.

    Scores and reasons are kept as they are. An item on which a metric failed, or to which no
    pass mark applied, is errored, so `raise_for_status()` raises.

    Parameters
    ----------
    *metrics
        Functions, metrics or bundles, as for `ef.run`. An item has no latency, tokens or cost.
    name
        The `provider` of its results.
    scale
        Report every metric that has a range on this one, such as Foundry's ``(1, 5)``.
    concurrency, timeout, retries, requests_per_minute, max_cost_usd, prices, seed
        As in `ef.run`. They apply to judges, in each call of `evaluate`.

    Returns
    -------
    agent_framework.Evaluator
        For ``evaluators=``. Its results are like those of `to_eval_results`, with the items in
        the order given.

    See Also
    --------
    metric : The other way: the framework's checks and evaluators in `ef.run`.
    from_eval_results : Intervals and comparisons for what the evaluation returns.

    Notes
    -----
    An item's ``expected_output`` and ``expected_tool_calls`` reach a metric as ``expected`` and
    ``expected_tools``. With the default split, ``LAST_TURN``, ``response`` is the final answer,
    without text from before a tool call. With ``FULL`` or your own splitter, it is all assistant
    text after the cut, and ``tool_calls`` has all calls after it. Images are parts of the messages.

    A judge's wrong key does not raise, since that would lose the agent's runs. The results then
    have the status ``"failed"``, and name the cause.

    Examples
    --------
    Usually it is passed on, as in ``await evaluate_agent(..., evaluators=[checks])``.

    >>> import asyncio
    >>> import evalframe as ef
    >>> from agent_framework import EvalItem, Message
    >>> checks = ef.maf.evaluator(ef.metrics.contains(), scale=(1, 5))
    >>> talk = [Message("user", ["Capital of Peru?"]), Message("assistant", ["It is Lima."])]
    >>> found = asyncio.run(checks.evaluate([EvalItem(talk, expected_output="Lima")]))
    >>> found.all_passed, found.items[0].scores[0].score
    (True, 5.0)
    """
    settings = Settings(
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        requests_per_minute=requests_per_minute,
        max_cost_usd=max_cost_usd,
        seed=seed,
        progress=False,
    )
    for each in metrics:
        if isinstance(each, Evaluator):
            raise TypeError(
                f"{type(each).__name__} is an evaluator already. Put it beside this one, as in "
                "evaluators=[ef.maf.evaluator(...), yours]."
            )
    listed = as_metrics(metrics)
    if not listed:
        raise ValueError("Give at least one metric: ef.maf.evaluator(ef.metrics.exact_match()).")
    for each in listed:
        if each.executor is not None:
            raise ValueError(
                f"The metric {each.name!r} has executor={each.executor!r}, and an item has no "
                "steps. Leave that out: `evaluate_workflow` scores each agent in `sub_results`."
            )
    # Checked now, since `evaluate` is only called after every run of the agent is paid for.
    scorers = list(map(Scorer, listed))
    metric_infos(scorers, [_FULL_CASE], retrieves=False)
    checked_prices(prices, Workload({}, scorers), settings.max_cost_usd)
    return MetricEvaluator(name, listed, checked_scale(scale), settings, prices)


class MetricEvaluator:
    """Follows the framework's `Evaluator` protocol."""

    def __init__(
        self,
        name: str,
        metrics: list[Metric],
        scale: tuple[float, float] | None,
        settings: Settings,
        prices: Mapping[str, Any] | None,
    ) -> None:
        self.name, self.metrics = name, metrics
        self._scale, self._settings, self._prices = scale, settings, prices

    def __repr__(self) -> str:
        return f"evaluator({', '.join(each.name for each in self.metrics)}, name={self.name!r})"

    async def evaluate(self, items: Sequence[EvalItem], *, eval_name: str = "Eval") -> EvalResults:
        cases, trials = records_of(items)
        # Optional, since a workflow's agents get items with no expected output, and to raise
        # here would lose the runs and the other evaluators' results.
        metrics = [
            replace(each, optional=True, split="last" if each.split == "auto" else each.split)
            for each in self.metrics
        ]
        study, error = study_of(cases, trials), None
        try:
            study = (await score_study(study, metrics, self._settings, prices=self._prices))._study
        except RunStopped as stopped:
            study, error = stopped.results._study, stopped.reason
        self._warn_of_unused(study, eval_name)
        rows = [study.trials[trial.model, trial.case, trial.repetition] for trial in trials]
        found = item_results_of(study, rows, self._scale)
        for at, (item, result) in enumerate(zip(items, found, strict=True)):
            result.item_id = str(at)
            with suppress(Exception):  # the splitter's fault is this item's error already
                result.input_text = item.query
        status, reason = _STOPPED.get(study.runs[-1]["stopped"], ("completed", None))
        return eval_results_of(
            found, provider=self.name, run_id=eval_name, status=status, stop_reason=error or reason
        )

    def _warn_of_unused(self, study: Study, eval_name: str) -> None:
        for each in self.metrics:
            statuses = {score.status for score in study.scores[each.name].values()}
            if statuses == {"not_applicable"} and not each.optional:
                needs = " and ".join(f"`{name}`" for name in study.metrics[each.name].requires)
                message = f"The metric {each.name!r} applied to no item of {eval_name!r}."
                warn(message + (f" It needs {needs}." if needs else ""), raisable=False)
