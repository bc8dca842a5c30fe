"""The plugin as it is installed, in projects of its own."""

import re
import sys
from pathlib import Path

import pytest
from scipy.stats import binomtest

import evalframe as ef
from tests.support.endpoint import Answer
from tests.support.studies import KEY, add, chat, write

pytest_plugins = ["pytester"]

GATES = "[gates]\neasy = { at_least = 0.2 }\nclose = { at_least = 0.5 }\nhard = { at_least = 0.9 }"
MANY = """
    import pytest

    @pytest.mark.parametrize("n", range(4))
    def test_it(evalframe_assert, evalframe_results, n):
        evalframe_assert("easy")
        assert evalframe_results.trials["status"].value_counts().to_dict() == {
            "ok": 19, "unavailable": 1
        }
"""


@pytest.fixture
def model(endpoint):
    endpoint.script = add
    return endpoint


@pytest.fixture
def project(pytester, monkeypatch):
    """Runs in this process must not unload NumPy, which can't be imported twice."""
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    monkeypatch.setenv("PYTEST_ADDOPTS", "--import-mode=importlib -p no:cacheprovider")
    yield pytester
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
            del sys.modules[name]


def test_a_failure_shows_the_interval_and_the_cases(project, model):
    write(project.path / "evals", chat(model, "half"), GATES)
    project.makeini("[pytest]\nevalframe_study = evals/study.toml")
    project.makepyfile(
        test_a="""
        def test_easy(evalframe_assert): evalframe_assert("easy")
        def test_hard(evalframe_assert): evalframe_assert("hard")
        """,
        test_b="""
        def test_close(evalframe_assert): evalframe_assert("close")
        def test_stated(evalframe_assert): evalframe_assert(value="exact_match", at_least=0.1)
        """,
    )
    result = project.runpytest_inprocess()
    result.assert_outcomes(passed=2, failed=2)
    low, high = binomtest(10, 20).proportion_ci()
    result.stdout.fnmatch_lines(
        [
            "E *study.toml failed.",
            f"E *hard*half*mean >= 0.9*0.5*{low:.2f}, {high:.2f}*fail",
            "E *case c1: 1 of 1 trial failed",
            "E *query: 1+1",
            "E *expected: 2",
            "E *response: No idea.",
            "E *exact_match: *",
            "E *study.toml is inconclusive, which is no pass.",
        ]
    )
    assert len(model.requests) == 20


def test_the_example_in_the_docs(project, model):
    page = (Path(__file__).parents[2] / "docs" / "ci.md").read_text()
    project.makepyfile(test_docs=re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    rest = '[metrics.tone]\nuse = "relevance"\n[gates.quality]\nat_least = 0.8'
    write(project.path, chat(model, "good"), chat(model, "judge", "judges"), rest, metrics=None)
    project.runpytest_inprocess("--evalframe-study=study.toml").assert_outcomes(passed=2)


def test_each_module_may_name_its_own_study(project, model):
    for name, rate in (("good", 1), ("half", 0.5)):
        path = write(project.path / name, chat(model, name))
        test = f"""
            import evalframe as ef, pytest

            @pytest.fixture(scope="session")
            def evalframe_study():
                return ef.study({str(path)!r})

            def test_rate(evalframe_results):
                assert evalframe_results.trials["passed"].mean() == {rate}
        """
        project.makepyfile(**{f"test_{name}": test, f"test_{name}_again": test})
    project.runpytest_inprocess().assert_outcomes(passed=4)
    assert len(model.requests) == 40


@pytest.mark.parametrize(
    ("option", "extra", "words", "calls"),
    [
        ("-q", "", "Name a study file", 0),
        ("--evalframe-study=study.toml", f'api_key = "{KEY}"', "must not stand", 0),
        ("--evalframe-study=study.toml", 'api_key_env = "UNSET"', "UNSET is not set", 0),
        ("--evalframe-study=study.toml", 'api_key_env = "MY_KEY"', "Wrong key", 1),
    ],
)
def test_a_study_that_cannot_run_is_an_error_once(
    project, model, monkeypatch, option, extra, words, calls
):
    monkeypatch.setenv("MY_KEY", KEY)
    model.script = lambda body: Answer(status=401, error={"message": f"Wrong key {KEY}"})
    write(project.path, chat(model, "good") + extra, GATES, run="concurrency = 1")
    project.makepyfile(test_a=MANY, test_b=MANY)
    result = project.runpytest_inprocess(option, "--showlocals")
    result.assert_outcomes(errors=8)
    assert words in result.stdout.str()
    assert KEY not in result.stdout.str()
    assert len(model.requests) == calls


def test_an_interrupt_ends_the_session(project):
    project.makepyfile(halting="async def answer(query):\n    raise KeyboardInterrupt", test_a=MANY)
    write(project.path, '[targets]\nmine = "halting:answer"', GATES)
    result = project.runpytest_inprocess("--evalframe-study=study.toml", no_reraise_ctrlc=True)
    assert result.ret == pytest.ExitCode.INTERRUPTED


def test_workers_share_one_run_with_its_outages(project, model):
    model.script = lambda body: Answer(status=503) if len(model.requests) == 1 else add(body)
    write(project.path, chat(model, "good"), GATES, run="retries = 0", top='store = "study.db"')
    project.makepyfile(test_a=MANY)
    result = project.runpytest_subprocess("--evalframe-study=study.toml", "-n2", "--dist=each")
    result.assert_outcomes(passed=8)
    assert len(model.requests) == 20
    assert len(ef.load(project.path / "study.db")) == 20


def test_other_projects_pay_nothing_and_keep_their_names(project):
    project.makeconftest("""
        def pytest_addoption(parser):
            parser.addoption("--study")
            parser.addini("study", "")
    """)
    project.makepyfile("""
        import sys

        def test_it(request):
            plugin = request.config.pluginmanager.get_plugin("evalframe")
            ours = {name for name in sys.modules if name.startswith("evalframe")}
            assert ours == {"evalframe", "evalframe._cli", plugin.__name__}
            assert not {"numpy", "pandas", "scipy", "typer", "openai"} & set(sys.modules)
            fixtures = [n for n, each in vars(plugin).items() if "Fixture" in type(each).__name__]
            assert len(fixtures) == 3 and all(name.startswith("evalframe_") for name in fixtures)
    """)
    project.runpytest_subprocess("--study=mine").assert_outcomes(passed=1)
