"""LaTeX tables, set by a real pdflatex."""

import re
import subprocess

import pandas as pd
import pypdf
import pytest

import evalframe as ef
from tests.support import probes
from tests.support.programs import program

NAMES = [
    r"a_b & 100% #1 $x^$ {c} ~ \input{nothing} \end{table}",
    '[1] *x* <i>|"q"| `a` --- !` \x1b\x00',
    "通义千问 Привет 🙂 عربي",
    "Zoë e\u0301 Łęcki «þ» α≥β −1 €5 µ \u200b\u202e\ufffd",
]


@pytest.fixture(scope="module")
def trials():
    rows = [
        {"model": name, "case": case, "kind_%": NAMES[case % 2 + 1], "passed": case < 5 * at}
        for at, name in enumerate(NAMES)
        for case in range(20)
    ]
    return pd.DataFrame(rows)


def labels(text):
    return re.findall(r"\\label\{(.*)\}", text)


def test_every_table_compiles_whatever_its_text(trials, tmp_path):
    every_sign = "".join(
        map(chr, [*range(1, 0x250), *range(0x2000, 0x2070), *range(0x2190, 0x2196)])
    )
    signs = pd.DataFrame({"text": re.findall(".{1,30}", every_sign, re.DOTALL)})
    gates = ef.gate(trials, at_least=0.5).assign(gate=NAMES[0])
    ef.export(trials, tmp_path / "report.tex", by="kind_%", gates=gates, title=NAMES[2])
    ef.export(ef.compare(trials), tmp_path / "compare.tex", title=NAMES[0])
    ef.export(signs, tmp_path / "signs.tex")
    ef.export(probes.run(probes.obeys, repetitions=1), tmp_path / "redteam.tex")
    table = ef.table(trials, columns="kind_%").to_latex()
    (tmp_path / "table.tex").write_text(table, encoding="utf-8")
    inputs = "".join(rf"\input{{{path.stem}}}" for path in sorted(tmp_path.glob("*.tex")))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}"
        rf"\begin{{document}}\listoftables{inputs}\end{{document}}"
    )
    command = [program("pdflatex"), "-no-shell-escape", "-halt-on-error", "-interaction=batchmode"]
    for _ in range(2):  # the second reads the captions and labels that the first wrote
        done = subprocess.run([*command, "paper.tex"], cwd=tmp_path, capture_output=True)
        log = (tmp_path / "paper.log").read_text(errors="replace")
        assert done.returncode == 0, log[-1500:]
    assert "multiply defined" not in log
    assert "Float too large" not in log
    text = "".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "paper.pdf").pages)
    for words in ("nothing", "[U+901A]", "95%", "Breaches"):
        assert words in text.replace(" ", "")


def test_labels_differ_between_files_and_outlast_new_figures(trials, tmp_path):
    names = ["a/main.tex", "b/main.tex", "a/x_y.tex", "a/x-y.tex", "a/表.tex", "a/图.tex"]
    table = ef.summary(trials, "passed")
    found = [labels(ef.export(table, tmp_path / name).read_text())[0] for name in names]
    assert len(set(found)) == len(names)
    again = ef.export(ef.summary(trials[:30], "passed"), tmp_path / names[0])
    assert labels(again.read_text()) == found[:1] == ["tab:a:main-results"]


@pytest.mark.parametrize("analysis", [ef.summary, ef.compare, ef.leaderboard])
def test_a_table_states_the_level_that_it_was_made_with(trials, analysis, tmp_path):
    table = analysis(trials, "passed", confidence_level=0.9)
    for given in (table, table[:2]):
        text = ef.export(given, tmp_path / "t.tex").read_text()
        assert r"90\% interval" in re.search(r"\\caption.*", text)[0]
        assert r"95\% interval" not in text
    mixed = pd.concat([table, analysis(trials, "passed")])
    assert r"\% interval" not in ef.export(mixed, tmp_path / "t.tex").read_text()


def test_each_table_of_a_report_states_its_level(trials, tmp_path):
    gates = ef.gate(trials, at_least=0.5, confidence_level=0.8)
    path = ef.export(trials, tmp_path / "r.tex", by="kind_%", gates=gates, confidence_level=0.99)
    captions = re.findall(r"\\caption.*", path.read_text())
    assert [re.search(r"(\d+)\\% interval", each)[1] for each in captions] == ["80", *["99"] * 3]
