"""The widgets in JupyterLab, clicked in a real browser. The server listens on loopback only."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter, MarkdownExporter
from playwright.sync_api import expect, sync_playwright

import evalframe as ef
from tests.display.widgets.studies import HOSTILE, study

pytestmark = pytest.mark.xdist_group("browser")

PATIENCE_S = 120
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CELLS = {
    "setup": "import pathlib, evalframe as ef\nresults = ef.load('study.db')",
    "explore": "ef.explore(results)",
    "label": "ef.label(results, 'correct', n=6)",
    "history": "ef.explore(ef.datasets.load('week-run'))",
    "run": "from tests.display.widgets.studies import held_run\n"
    "len(held_run(pathlib.Path('release')))",
}
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
HAS_VISIBLE_FOCUS = """() => {
    if (!document.activeElement.closest('.evalframe')) return true;
    const style = getComputedStyle(document.activeElement);
    return style.outlineStyle !== 'none' && parseFloat(style.outlineWidth) >= 2;
}"""
# What sticks out of the widget, or is cut off within it. Only a query may be.
CROPPED = """root => [...root.querySelectorAll('div, button, select')].filter(node => {
    const box = node.getBoundingClientRect(), room = root.getBoundingClientRect();
    const isCut = node.scrollWidth > node.clientWidth + 1
        && getComputedStyle(node).overflowX !== 'visible' && node.tagName !== 'SELECT';
    return box.width && (box.right > Math.min(room.right + 3, innerWidth)
        || (isCut && !node.matches('.evalframe-cropped')));
}).map(node => node.outerHTML.slice(0, 200))"""


def until(found):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := found()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.1)
    return result


def start_server(folder, home, token):
    # A kernel of our own, since the one called python3 may belong to another environment.
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    files = {
        "data/kernels/under-test/kernel.json": {
            "argv": command,
            "display_name": "test",
            "language": "python",
        },
        **{f"settings/@jupyterlab/{n}.jupyterlab-settings": v for n, v in SETTINGS.items()},
    }
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(content))
    places = {
        "JUPYTER_CONFIG_DIR": home / "config",
        "JUPYTER_DATA_DIR": home / "data",
        "JUPYTER_RUNTIME_DIR": home / "runtime",
        "JUPYTERLAB_SETTINGS_DIR": home / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": home / "workspaces",
        "IPYTHONDIR": home / "ipython",
        "PYTHONPATH": Path(__file__).parents[3],
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.port=0",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "server.log").open("w") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder,
            env={**os.environ, **{k: str(v) for k, v in places.items()}, "JUPYTER_TOKEN": token},
            stdout=log,
            stderr=log,
        )


class Lab:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def on_notebook(self, call):
        return self.page.evaluate(f"async () => {{ await jupyterapp.shell.currentWidget.{call} }}")

    def run(self, name, *, wait=True):
        """Run a cell, and return its output area."""
        at = list(CELLS).index(name)
        cell = self.page.locator(".jp-Notebook .jp-CodeCell").nth(at)
        prompt = cell.locator(".jp-InputPrompt")
        cell.locator(".cm-content").click()
        before = prompt.inner_text()
        self.page.keyboard.press("Control+Enter")
        if wait:
            until(lambda: (now := prompt.inner_text()) != before and now[1].isdigit())
        return cell.locator(".jp-OutputArea")

    def restart(self):
        self.on_notebook("sessionContext.restartKernel()")
        self.command("notebook:clear-all-cell-outputs")
        self.run("setup")

    def saved_outputs(self, name):
        self.on_notebook("context.save()")
        notebook = nbformat.read(self.folder / "widgets.ipynb", as_version=4)
        return notebook.cells[list(CELLS).index(name)].outputs

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def tab_to(self, control):
        """Every stop in the widget shows that it has the focus."""
        for _ in range(30):
            if control.evaluate("node => node === document.activeElement"):
                return
            self.press("Tab")
            assert self.page.evaluate(HAS_VISIBLE_FOCUS)
        pytest.fail("The Tab key does not reach it.")

    def is_inert(self, area):
        elements = area.locator("img, mjx-container, .MathJax")
        return elements.count() == 0 and self.page.evaluate("window.hacked") is None

    def photograph(self, area, name):
        if folder := os.environ.get("EVALFRAME_SCREENSHOTS"):
            area.screenshot(path=Path(folder) / f"{name}.png")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("There is no chromium on the PATH.")
    folder, home = tmp_path_factory.mktemp("notebook"), tmp_path_factory.mktemp("jupyter")
    token = secrets.token_hex()
    server = start_server(folder, home, token)
    try:
        study(store=folder / "study.db")
        notebook = nbformat.v4.new_notebook(
            cells=list(map(nbformat.v4.new_code_cell, CELLS.values())),
            metadata={"kernelspec": {"name": "under-test", "display_name": "test"}},
        )
        nbformat.write(notebook, folder / "widgets.ipynb")

        def port():
            assert server.poll() is None, (home / "server.log").read_text()
            texts = [path.read_text() for path in home.glob("runtime/jpserver-*.json")]
            return texts and texts[0].endswith("}") and json.loads(texts[0])["port"]

        address = f"http://127.0.0.1:{until(port)}/lab/tree/widgets.ipynb?token={token}"
        expect.set_options(timeout=PATIENCE_S * 1000)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
            page = browser.new_page(viewport={"width": 1400, "height": 1300})
            page.set_default_timeout(PATIENCE_S * 1000)
            page.goto(address)
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
                "?.status === 'idle'"
            )
            opened = Lab(page, folder)
            opened.run("setup")
            yield opened
            browser.close()
    finally:
        server.terminate()  # it stops its kernels
        try:
            server.wait(30)
        finally:
            server.kill()


def click(area, name):
    area.get_by_role("button", name=name, exact=True).click()


def test_from_the_ranking_to_a_case_and_its_repetitions(lab):
    area = lab.run("explore")
    links = area.locator(".evalframe-link:visible")
    expect(links.nth(2)).to_have_text("c03")  # after the two models, the case that all fail
    expect(area).to_contain_text(HOSTILE)
    assert lab.is_inert(area)
    lab.photograph(area, "overview")

    area.get_by_label("Filter").select_option(label="topic")
    area.get_by_label("is", exact=True).select_option(label="maths")
    expect(area).to_contain_text("where topic is maths")
    expect(area).to_contain_text("0.88 [")  # 42 of 48
    click(area, "careful")
    area.get_by_label("Order").select_option(index=1)
    expect(links.nth(2)).to_have_text("c05")
    click(area, "c05")
    cards = area.get_by_text("Repetition ")
    expect(cards.filter(has_text="Repetition 1")).to_be_visible()
    for text in ("first thinks it False", "third thinks it True", "look_up", "Timeline"):
        expect(area).to_contain_text(text)
    boxes = [area.get_by_text(f"Repetition {n}", exact=True).bounding_box() for n in (1, 0, 2)]
    assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
    assert len({box["y"] for box in boxes}) == 1
    lab.photograph(area, "case")

    area.get_by_title("Next case", exact=True).click()
    expect(area.get_by_text("Case c03")).to_be_visible()
    expect(area).to_contain_text(f"about Question 3: {HOSTILE}")
    assert lab.is_inert(area)
    click(area, "← All cases")
    area.get_by_label("Metric").select_option(label="length")
    expect(area).to_contain_text("Ranking by length")


@pytest.mark.parametrize(
    ("width", "file_browser"), [(500, False), (760, False), (1100, True), (1400, True)]
)
def test_the_explorer_is_right_at_every_width(lab, width, file_browser):
    def centre(part):
        box = part.bounding_box()
        return box["x"] + box["width"] / 2

    def assert_nothing_is_cropped(name):
        assert area.locator(".evalframe").evaluate(CROPPED) == []
        lab.photograph(area, f"{name}-{width}")

    area = lab.run("explore")
    lab.page.evaluate(f"jupyterapp.shell.{'expand' if file_browser else 'collapse'}Left()")
    lab.page.set_viewport_size({"width": width, "height": 1300})
    try:
        expect(area.get_by_text("Ranking by passed").first).to_be_visible()
        lab.page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        header, _, hasty = area.locator(".evalframe-ranking .evalframe-row:visible").all()
        zero, one = (centre(header.get_by_text(end, exact=True)) for end in "01")
        dot = centre(hasty.locator("[style*='border-radius:5px']"))
        assert (dot - zero) / (one - zero) == pytest.approx(47 / 96, abs=0.02)
        assert_nothing_is_cropped("ranking")
        area.get_by_label("Compare with").select_option(label="hasty")
        expect(area).to_contain_text("careful against hasty")
        assert_nothing_is_cropped("differences")
        click(area, "c01")
        expect(area).to_contain_text("Timeline")
        assert_nothing_is_cropped("conversations")
    finally:
        lab.page.set_viewport_size({"width": 1400, "height": 1300})


def test_the_explorer_works_by_keyboard_alone(lab):
    def button(name):
        return area.get_by_role("button", name=name, exact=True)

    area = lab.run("explore")
    expect(button("c03").first).to_be_visible()
    lab.tab_to(area.get_by_label("Compare with"))
    lab.press("ArrowDown")  # which the notebook would take for "next cell"
    expect(area).to_contain_text("hasty against careful")
    lab.tab_to(area.get_by_label("Filter"))
    lab.press("t")
    lab.tab_to(area.get_by_label("is", exact=True))
    lab.press("m")  # and this for "make it Markdown"
    expect(area).to_contain_text("where topic is maths")
    lab.tab_to(button("Clear filters"))
    lab.press("d", "d", "Enter")
    expect(area.get_by_label("Filter")).to_be_focused()
    lab.tab_to(button("c01"))
    lab.press("Enter")
    expect(button("← All cases")).to_be_focused()
    lab.tab_to(area.get_by_title("Next case", exact=True))
    lab.press("Space")
    expect(area.get_by_text("Case c07")).to_be_visible()
    lab.tab_to(area.get_by_title("Next repetitions"))
    for number in (2, 3, 4):
        lab.press("Enter")
        expect(area).to_contain_text(f"repetitions {number} of 4")
    expect(area.get_by_title("Previous repetitions")).to_be_focused()
    lab.press("Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter")
    expect(button("c07")).to_be_focused()
    expect(lab.page.locator(".jp-Notebook .jp-CodeCell")).to_have_count(len(CELLS))


def test_labels_are_saved_at_each_click_and_outlive_the_kernel(lab):
    def stored():
        return ef.load(lab.folder / "study.db")._study.labels.get("correct", {})

    def answer(area, count):
        expect(area.get_by_text(f"Trial {count}", exact=True)).to_be_visible()
        assert lab.is_inert(area)
        text = area.inner_text()
        assert not any(word in text for word in ("careful", "hasty", "thinks"))
        time.sleep(0.65)  # sooner would be a double click
        verdict = "Pass" if "right\nabout" in text else "Fail"
        if count in (2, 3):  # the keys work from the first click on
            expect(area.get_by_placeholder("Click here for keys")).to_be_focused()
            lab.press(verdict[0].lower())
        else:
            click(area, verdict)
        expect(area).to_contain_text(f"{count} of 12 labelled")

    area = lab.run("label")
    for count in (1, 2, 3):
        answer(area, count)
        assert len(stored()) == count

    lab.restart()
    area = lab.run("label")
    expect(area).to_contain_text("3 of 12 labelled")
    click(area, "← Back")
    expect(area).to_contain_text("You labelled this")
    click(area, "Next →")
    for count in range(4, 11):
        answer(area, count)
    expect(area).to_contain_text("hidden 2")
    lab.photograph(area, "label")
    for count in (11, 12):
        answer(area, count)
    expect(area).to_contain_text("judge alone")
    with pytest.warns(UserWarning, match="6 labels"):
        rates = ef.debias(ef.load(lab.folder / "study.db"), "correct")
    for row in rates.itertuples():
        expect(area.get_by_role("row").filter(has_text=row.model)).to_contain_text(
            f"{row.estimate:.2f} ["
        )
    lab.photograph(area, "labelled")


def test_estimates_show_during_a_run_and_leave_nothing_behind(lab):
    area = lab.run("run", wait=False)
    try:
        expect(area).to_contain_text("24/48")  # the bar
        expect(area).to_contain_text("Provisional estimates, after 24 of 48 trials")
        expect(area.get_by_role("row").filter(has_text=HOSTILE)).to_contain_text("0.75 [")
        assert lab.is_inert(area)
        lab.photograph(area, "live")
    finally:
        (lab.folder / "release").touch()
    expect(area.locator(".jp-OutputArea-executeResult")).to_contain_text("48")
    expect(area).not_to_contain_text("Provisional")
    kept = [output.data for output in lab.saved_outputs("run") if output.data]
    assert kept == [{"text/plain": "48"}]


def test_text_stands_out_in_the_dark_theme(lab):
    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(lab.page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(lab.page.locator("#jupyterlab-splash")).to_have_count(0)
    area = lab.run("explore")

    def brightness(text):
        colour = (
            area.get_by_text(text)
            .filter(visible=True)
            .first.evaluate("node => getComputedStyle(node).color")
        )
        return max(map(float, colour.partition("(")[2].rstrip(")").split(",")[:3]))

    assert min(map(brightness, ("Ranking by passed", "careful", "what does a ticket"))) > 180
    lab.photograph(area, "overview-dark")
    area.get_by_role("button", name="c03").first.click()
    assert brightness("first thinks it False") > 180
    lab.photograph(area, "case-dark")
    lab.photograph(lab.run("label"), "labelled-dark")


def test_the_tables_take_the_place_of_a_widget_that_has_no_kernel(lab):
    """It comes last, since it ends the kernel."""
    area = lab.run("history")
    expect(area.get_by_role("button", name="geography-2")).to_be_visible()
    expect(area.locator("table").first).to_be_hidden()
    lab.on_notebook("context.save()")
    notebook = nbformat.read(lab.folder / "widgets.ipynb", as_version=4)
    notebook.cells = [notebook.cells[list(CELLS).index("history")]]
    for exporter in (HTMLExporter(template_name="basic"), MarkdownExporter()):
        assert exporter.from_notebook_node(notebook)[0].count("0.13 [0.03, 0.39]") == 1

    lab.on_notebook("sessionContext.shutdown()")
    lab.page.reload()
    expect(area.get_by_role("row").filter(has_text="0.13 [0.03, 0.39]")).to_be_visible()
    expect(area.get_by_role("row").filter(has_text="geography-2")).to_be_visible()
    assert "widget" not in area.inner_text()  # JupyterLab's "Error displaying widget"
    lab.photograph(area, "without-kernel")
