"""Install the wheel in clean environments and use it there: `python -m tests.install`.

Each environment is filled in three steps, so that nothing works only because of a package that
the user would not have: the wheel alone, then its extras, then (with --suite) the test tools.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from itertools import product
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"dev", "benchmark"})
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
EXAMPLE_TOOLS = ["pytest", "hypothesis", "markdown-it-py", "rapidfuzz"]  # the last is an example's
CHECKOUT_ONLY = "test_a_checkout_reads_its_own_files"


def run(*command, cwd=ROOT):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


def uv(*arguments):
    run(sys.executable, "-m", "uv", "--quiet", *arguments)


def check_contents(wheel):
    """The wheel holds the package and the data sets, and nothing else."""
    with zipfile.ZipFile(wheel) as archive:
        found = {name for name in archive.namelist() if ".dist-info/" not in name}
    folders = {"evalframe": ROOT / "src" / "evalframe", "evalframe/_data": ROOT / "datasets"}
    wanted = {
        f"{prefix}/{file.relative_to(folder).as_posix()}"
        for prefix, folder in folders.items()
        for file in folder.rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    }
    if found != wanted:
        sys.exit(f"The wheel lacks {sorted(wanted - found)} and adds {sorted(found - wanted)}.")


def use(wheel, version, age, folder, options):
    python = folder / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    pins = folder / "pins.txt"
    uv("venv", "--python", version, folder / "env")
    # Old releases have no wheel for a new Python, and a user would not compile them.
    resolve = ["--python", python, "--resolution", RESOLUTIONS[age], "--only-binary", ":all:"]
    extras = [f"--extra={extra}" for extra in EXTRAS]
    uv("pip", "compile", "pyproject.toml", *extras, *resolve, "--output-file", pins)
    print(*direct(pins), flush=True)

    def install(*requirements):
        uv("pip", "install", "--python", python, "--constraints", pins, *requirements)

    def pytest(*arguments):
        chosen = [] if options.models else ["-m", "not model"]
        run(python, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", *chosen, *arguments)

    install(wheel)
    run(python, Path(__file__).with_name("without_extras.py"), cwd=folder)
    if options.suite:
        install(f"{wheel}[dev]")
        pytest("-k", f"not {CHECKOUT_ONLY}", "tests", "--pyargs", "evalframe")
    else:
        install(f"{wheel}[{','.join(EXTRAS)}]", *EXAMPLE_TOOLS)
        pytest("tests/test_docs.py", "tests/test_notebooks.py")


def direct(pins):
    """The versions chosen for the packages that we declare."""
    groups = [PROJECT["dependencies"], *map(PROJECT["optional-dependencies"].get, EXTRAS)]
    names = {re.match(r"[\w.-]+", line)[0].replace(".", "-") for group in groups for line in group}
    return [line for line in pins.read_text().splitlines() if line.partition("==")[0] in names]


def main():
    parser = argparse.ArgumentParser("python -m tests.install", description=__doc__)
    parser.add_argument("--python", nargs="+", default=["3.11", "3.13"], help="versions or paths")
    parser.add_argument("--versions", nargs="+", default=[*RESOLUTIONS], choices=RESOLUTIONS)
    parser.add_argument("--suite", action="store_true", help="every test, not only the examples")
    parser.add_argument("--models", action="store_true", help="also those that run a real model")
    options = parser.parse_args()

    outcomes = {}
    with tempfile.TemporaryDirectory() as built:
        uv("build", "--out-dir", built)  # from the sdist, which is thus checked too
        (wheel,) = Path(built).glob("*.whl")
        check_contents(wheel)
        for version, age in product(options.python, options.versions):
            name = f"Python {version}, {age} versions"
            print(f"\n{name}", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    use(wheel, version, age, Path(folder), options)
                    outcomes[name] = "passed"
                except subprocess.CalledProcessError:
                    outcomes[name] = "FAILED"
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    sys.exit("FAILED" in outcomes.values())


if __name__ == "__main__":
    main()
