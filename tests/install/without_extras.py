"""With the wheel alone, the core works and each feature of an extra says how to install it."""

import os
import subprocess
import sysconfig
from importlib.metadata import metadata
from pathlib import Path

import evalframe as ef


def main():
    assert Path(ef.__file__).is_relative_to(sysconfig.get_path("purelib")), ef.__file__
    for module in (ef, *(getattr(ef, name) for name in ef.__all__)):
        for name in getattr(module, "__all__", ()):
            getattr(module, name)

    results = ef.datasets.load("basics-run")
    results.save("study.db")
    for name in ("report.html", "trials.xlsx"):
        ef.export(results, name)
    command = Path(sysconfig.get_path("scripts"), "evalframe")
    for arguments in (["--help"], ["run", "--help"], ["summary", "study.db"]):
        subprocess.run([command, *arguments], check=True, stdout=subprocess.DEVNULL)
    # An old typer beside a new click lets a required argument through as None.
    assert (
        "Missing argument"
        in subprocess.run([command, "run"], capture_output=True, text=True).stderr
    )

    os.environ["PATH"] = ""  # a llama-server would stand in for the extra
    Path("cases.parquet").write_bytes(b"PAR1")
    for extra, attempt in [
        ("local", lambda: ef.run(ef.local("SmolLM2-135M"), ["Hello"], progress=False)),
        ("parquet", lambda: ef.read_cases("cases.parquet")),
        ("parquet", lambda: ef.export(results, "trials.parquet")),
        ("pdf", lambda: ef.export(results, "report.pdf")),
    ]:
        assert extra in metadata("evalframe").get_all("Provides-Extra")
        try:
            attempt()
        except (ImportError, ef.RunStopped) as error:
            assert f'pip install "evalframe[{extra}]"' in str(error), error
        else:
            raise AssertionError(f"It worked without the `{extra}` extra.")


if __name__ == "__main__":
    main()
