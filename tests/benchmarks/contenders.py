"""The same work in evalframe and in other tools. Each returns the latencies that it reports."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

CONCURRENCY = 64
MODEL = "gpt-4o-mini"
REPETITIONS = 10
LOOP = asyncio.Runner()  # one for the process, as the warm-up leaves connections open


def _queries(n):
    return [f"What is 2 + 2? ({at})" for at in range(n // REPETITIONS)]


def _evalframe(target, n, concurrency):
    import evalframe as ef

    cases = [{"query": query, "expected": "It is 4"} for query in _queries(n)]
    with tempfile.TemporaryDirectory() as folder:
        options = {"repetitions": REPETITIONS, "concurrency": concurrency, "progress": False}
        store = Path(folder) / "study.db"
        trials = ef.run(target, cases, [ef.metrics.exact_match], store=store, **options).trials
    assert trials.passed.sum() == n
    return trials.latency_s


def _pydantic_evals(task, n, concurrency):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    cases = [Case(inputs=query, expected_output="It is 4") for query in _queries(n)]
    dataset = Dataset(name="benchmark", cases=cases, evaluators=[EqualsExpected()])
    options = {"max_concurrency": concurrency, "repeat": REPETITIONS, "progress": False}
    report = LOOP.run(dataset.evaluate(task, **options))
    for failure in report.failures[:1]:
        print(failure.error_message, file=sys.stderr)
    return [case.task_duration for case in report.cases]


def _inspect(n, concurrency, solver, **options):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import exact

    samples = [Sample(input=query, target="It is 4") for query in _queries(n)]
    task = Task(dataset=samples, solver=solver, scorer=exact(), epochs=REPETITIONS)
    with tempfile.TemporaryDirectory() as folder:
        options |= {"max_connections": concurrency, "max_samples": concurrency}
        [log] = eval(task, log_dir=folder, display="none", **options)
        assert log.status == "success", log.error
        return [sample.output.time or sample.working_time for sample in log.samples]


def _bare(ask, n):
    async def worker(queries):
        for query in queries:
            start = time.perf_counter()
            assert await ask(query) == "It is 4"
            latencies.append(time.perf_counter() - start)

    async def main():
        queries = iter(_queries(n) * REPETITIONS)
        await asyncio.gather(*(worker(queries) for _ in range(CONCURRENCY)))

    latencies = []
    LOOP.run(main())
    return latencies


def _sdk(url):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, timeout=5)

    async def ask(query):
        stream = await client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": query}],
            stream=True,
            stream_options={"include_usage": True},
        )
        return "".join([c.delta.content or "" async for chunk in stream for c in chunk.choices])

    return ask


def _agent(url):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatCompletionClient

    return Agent(OpenAIChatCompletionClient(model=MODEL, base_url=url, api_key="none"), name="a")


def sdk_loop(n, url):
    return _bare(_sdk(url), n)


def evalframe_chat(n, url):
    import evalframe as ef

    return _evalframe(ef.chat(MODEL, base_url=url, api_key="none"), n, CONCURRENCY)


def pydantic_evals_sdk(n, url):
    return _pydantic_evals(_sdk(url), n, CONCURRENCY)


def inspect_endpoint(n, url):
    from inspect_ai.model import get_model
    from inspect_ai.solver import generate

    model = get_model(f"openai-api/simulated/{MODEL}", base_url=url, api_key="none", memoize=False)
    return _inspect(n, CONCURRENCY, generate(), model=model)


def agent_loop(n, url):
    agent = _agent(url)

    async def ask(query):
        return "".join([update.text async for update in agent.run(query, stream=True)])

    return _bare(ask, n)


def evalframe_agent(n, url):
    return _evalframe(_agent(url), n, CONCURRENCY)


def instant(query):
    return "It is 4"


async def instant_async(query):
    return "It is 4"


def evalframe_sync(n, url):
    return _evalframe(instant, n, 8)


def evalframe_async(n, url):
    return _evalframe(instant_async, n, 8)


def pydantic_evals_sync(n, url):
    return _pydantic_evals(instant, n, 8)


def pydantic_evals_async(n, url):
    return _pydantic_evals(instant_async, n, 8)


def inspect_instant(n, url):
    from inspect_ai.model import ModelOutput
    from inspect_ai.solver import solver

    @solver
    def answer():
        async def solve(state, generate):
            state.output = ModelOutput.from_content("instant", "It is 4")
            return state

        return solve

    return _inspect(n, 8, answer(), model="none/none")
