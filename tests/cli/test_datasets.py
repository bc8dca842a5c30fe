import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import evalframe as ef
from evalframe.datasets._load import _folder

ROOT = Path(__file__).parents[2]


def test_basics_is_as_its_card_says():
    cases = ef.datasets.load("basics")
    assert set(cases.columns) == {"case", "category", "query", "expected"}
    assert cases["case"].is_unique
    assert list(cases["category"].value_counts()) == [6, 6, 6, 6]
    contains = ef.metrics.contains()
    for case in cases.itertuples():
        assert contains(f"It is {case.expected}.", expected=case.expected).value
        assert not contains(case.query, expected=case.expected).value


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'basics'"):
        ef.datasets.load("basic")


def test_a_checkout_reads_its_own_files_and_not_an_installed_copy():
    assert _folder() == ROOT.resolve() / "datasets"


def test_a_wheel_built_from_the_sdist_finds_its_data(tmp_path):
    from hatchling.builders.sdist import SdistBuilder
    from hatchling.builders.wheel import WheelBuilder

    (sdist,) = SdistBuilder(str(ROOT)).build(directory=str(tmp_path))
    shutil.unpack_archive(sdist, tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert (site / "evalframe/_targets/local/smollm2.jinja").exists()

    code = "import evalframe as ef; print(ef.__file__, len(ef.datasets.load('basics')))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)
    assert printed.strip() == f"{site / 'evalframe' / '__init__.py'} 24"
