import json
import re
import shutil
import subprocess
import time
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

import isotach as it
from isotach.gtscript import PARALLEL, Field, computation, interval
from isotach.runtime import clock
from isotach.runtime.lowering import Lowering
from isotach.tools.profile import machine
from tests.tools import models
from tests.tools.models import numbers


def work_of(function, *args, backend="cpu"):
    kernels = it.profile(it.program(function, backend=backend), args).kernels
    return sum(row.bytes for row in kernels), sum(row.flops for row in kernels)


def test_a_stencils_row(backend):
    q, out = models.smoothing((12, 10, 6))
    report = it.profile(it.stencil(models.smooth, backend=backend), (q, out), {"weight": 0.25})
    (row,) = report.kernels
    assert (row.name, row.location.file, row.calls) == ("smooth", models.__file__, 1)
    points = 10 * 8 * 6
    assert 2 * 8 * points <= row.bytes <= 8 * (points + q.size)
    assert 6 * points <= row.flops <= 7 * points
    assert row.bandwidth_share == pytest.approx(row.bytes / row.seconds / report.machine.bandwidth)
    assert re.search(rf"smooth +models\.py:{row.location.line} +1 .*%.*B.*B/s.*%", str(report))


def edges(a):
    a[0] = a[-2]
    a[-1] = a[1]


def gather(out, a, table):
    out[...] = a[table]


def product(out, matrix, vector):
    out[...] = np.sum(matrix * vector, axis=1)


def growing(a):
    for n in range(1, 200):
        a[:n] += 1.0
        print(end="")


def test_bytes_follow_what_a_kernel_touches():
    assert work_of(edges, numbers(100, 50)) == (4 * 50 * 8, 0)
    assert 240 <= work_of(gather, np.zeros(10), numbers(1000), np.arange(10))[0] <= 480
    assert work_of(product, np.zeros(30), numbers(30, 20), numbers(20)) == (8 * (30 + 600 + 20), 1200)
    assert work_of(growing, numbers(500)) == pytest.approx((16 * 19900, 19900), rel=0.02)


@it.callback
def nap():
    time.sleep(0.05)


def napping(a, b):
    for _ in range(3):
        a += 1.0
        nap()
    b[...] = np.linalg.inv(a)


def test_callbacks_and_libraries_stand_apart_and_the_parts_add_up(backend):
    report = it.profile(it.program(napping, backend=backend), (numbers(5, 5), np.zeros((5, 5))))
    (callback,) = report.callbacks
    assert (callback.name, callback.calls) == ("nap", 3) and callback.seconds >= 0.15
    assert sorted(row.calls for row in report.kernels)[-1] == 3
    assert any("inv" in row.name for row in report.host_calls)
    assert sum(report.parts.values()) == pytest.approx(report.seconds)
    assert re.search(r"\ncallback +source.*\n.*\nnap ", str(report))


def test_json_has_every_figure(tmp_path):
    report = it.profile(it.program(models.nested), (models.patch(), 3, 0.5))
    report.save_json(tmp_path / "profile.json")
    data = json.loads((tmp_path / "profile.json").read_text())
    assert (data["format"], data["version"], data["seconds"]) == ("isotach-profile", 1, report.seconds)
    assert {row["name"]: row["calls"] for row in data["kernels"]} == {"advect": 3, "relax": 3, "lift": 2}
    assert list(data["kernels"][0]) == [
        *("name", "file", "line", "calls", "seconds", "share"),
        *("bytes", "flops", "bandwidth_share", "choices"),
    ]
    assert [row["name"] for row in data["callbacks"]] == ["note"]


def test_a_cutout_can_be_profiled():
    (cut,) = it.cutouts(it.program(models.nested), (models.patch(), 3, 0.5), match="lift")
    assert [(row.name, row.calls) for row in it.profile(cut).kernels] == [("lift", 1)]


def test_ordinary_calls_keep_their_own_code_and_run_no_clock():
    step, a = it.program(edges), numbers(6, 5)
    source = step.lower(a).source
    step(a)
    encoded = step.dispatcher._encoded
    it.profile(step, (a,))
    assert step.dispatcher._encoded is encoded and step.lower(a).source == source


def test_without_a_compiler_numpy_measures_the_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    monkeypatch.setattr(machine, "measure", machine.measure.__wrapped__)
    report = it.profile(it.program(edges, backend="numpy"), (numbers(6, 5),))
    assert report.machine.flops is None and report.machine.bandwidth > 0
    report.save_html(tmp_path / "page.html")


MARKUP = "</pre><script>alert(1)</script>"


def marked_up(fields):
    # </pre><img src=x>
    fields[MARKUP][1:] = 0.5 * fields["</svg>"][:-1] + 1.0
    nap()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "profile.html"
    it.profile(it.program(marked_up), ({MARKUP: numbers(900), "</svg>": numbers(900)},)).save_html(path)
    return path


def test_the_page_stands_alone_and_users_text_stays_text(page):
    tags, links, text = set(), [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            text.append(data)

    Reader().feed(page.read_text(encoding="utf-8"))
    assert tags.isdisjoint({"script", "img", "link", "iframe"}) and {"svg", "table", "pre"} <= tags
    assert links and all(link.startswith("#") for link in links) and "://" not in page.read_text()
    for shown in (MARKUP, "# </pre><img src=x>", '0.5 * fields["</svg>"]', "Worker", "nap"):
        assert shown in "".join(text)


MEASURE = """<script>
const box = selector => document.querySelector(selector).getBoundingClientRect().toJSON();
document.body.textContent = JSON.stringify({
  overflow: document.documentElement.scrollWidth - innerWidth,
  plot: box(".roofline"), dot: box(".roofline circle"), flow: box(".flow svg"),
  source: box("pre .own"), code: box(".generated"),
});
</script>"""


def test_the_page_in_chromium(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("Chromium is not installed")
    # The page's own policy would stop the script that measures it.
    text = re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', "", page.read_text(encoding="utf-8"))
    (tmp_path / "page.html").write_text(text.replace("</body>", MEASURE), encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    options += ["--window-size=1300,900", f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom"]
    done = subprocess.run(
        [browser, *options, (tmp_path / "page.html").as_uri()], capture_output=True, text=True
    )
    found = re.search(r"<body>(\{.*\})", done.stdout)
    assert found, done.stderr
    seen = json.loads(found[1])
    plot, dot = seen["plot"], seen["dot"]
    assert seen["overflow"] <= 0 and plot["width"] > 400 and seen["flow"]["height"] > 100
    assert plot["left"] < dot["left"] < dot["right"] < plot["right"]
    assert plot["top"] < dot["top"] < dot["bottom"] < plot["bottom"]
    assert seen["source"]["height"] > 0 and seen["source"]["left"] + 400 < seen["code"]["left"]
    assert seen["code"]["top"] <= seen["source"]["top"] < seen["code"]["bottom"]


def test_a_block_that_is_compiled_on_the_way_shows_its_kernels(backend):
    def numbers(count):
        return np.nditer(np.arange(float(count)))

    def step(q):
        for number in numbers(3):
            q[:] = q + number
        return q.sum()

    program, q = it.program(step, backend=backend), np.zeros(8)
    assert any("compiled once" in callback.reason for callback in program.lower(q).callbacks)
    report = it.profile(program, (q,))
    assert {row.calls for row in report.kernels} == {1, 3}
    assert not any("compiled once" in row.reason for row in report.callbacks)
    assert not q.any()


def shuffle(a, b, c):
    b[...] = a
    models.note(models.patch(2), 0)
    c[...] = b[::-1] + 1.0
    models.note(models.patch(2), 0)
    c[...] = c * a


def test_kernels_have_names_of_their_own_and_copies_are_plotted(backend, tmp_path):
    step, args = it.program(shuffle, backend=backend), tuple(models.numbers(64, seed=n) for n in range(3))
    report = it.profile(step, args)
    names = [row.name for row in report.kernels]
    assert len(set(names)) == len(names) and {"shuffle:b", "shuffle:c#1", "shuffle:c#2"} <= set(names)
    assert [cut.name for cut in it.cutouts(step, args, match="shuffle:c#2")] == ["shuffle:c#2"]
    assert len(it.cutouts(step, args, match="shuffle")) == len(names)
    report.save_html(tmp_path / "page.html")
    assert "shuffle:b: little or no arithmetic" in (tmp_path / "page.html").read_text()


def test_a_stencil_is_placed_at_its_definition(backend):
    stencil, where = it.stencil(models.smooth, backend=backend), {"origin": (1, 1, 0), "domain": (9, 7, 6)}
    (row,) = it.profile(stencil, models.smoothing(), {"weight": 0.1, **where}).kernels
    assert row.location.text.startswith("def smooth")


def limit(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        if q > 0.0:
            out = q
            q = 0.0


def limit_and_smooth(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        doubled = 2.0 * out
        if doubled > 0.0:
            doubled = 3.0
            out = 1.0
    with computation(PARALLEL), interval(1, None):
        q = doubled[0, 0, -1]


def test_the_tools_see_the_kernels_that_run_beside_functions():
    """The passes name the temporaries of a function and of its caller alike."""
    where = {"origin": (0, 0, 0), "domain": (5, 5, 3)}
    first, second = it.stencil(limit), it.stencil(limit_and_smooth)

    def step(q, out):
        first(q, out, **where)
        for _ in range(2):
            models.note(models.patch(2), 0)
            second(q, out, **where)
            second(out, q, **where)

    program = it.program(step).lower(np.ones((6, 6, 3)), np.ones((6, 6, 3))).program
    whole = Lowering(program)
    assert whole.optimised and whole.fingerprints == Lowering(program).fingerprints


def test_a_large_report_sums_its_stencils_and_shows_equal_code_once(tmp_path):
    report = it.profile(it.program(lambda a: np.exp(a)), (np.ones(9),))
    (row,) = report.kernels
    fused = "+".join(f"stencil_number_{n}" for n in range(9))
    rows = [replace(row, name=f"{fused}:q", seconds=5.0)]
    rows += [replace(row, name=f"flux:q#{n}", seconds=1.0) for n in range(30)]
    report = replace(report, kernels=rows)
    totals = [(each.name, each.calls, each.seconds, each.bytes) for each in report.stencils]
    assert totals == [("flux", 30, 30.0, 30 * row.bytes), (fused, 1, 5.0, row.bytes)]
    assert "\nstencil_number_0+stencil_number_1+…+stencil_number_8:q " in str(report)
    report.save_html(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    assert "Hottest stencils" in text and text.count('<a href="#kernel-1">kernel 1</a>') == 30
    assert text.count("lines of routines</summary>") == 1


def test_compiling_within_a_callback_is_not_counted(backend):
    @it.callback
    def compiles():
        with clock.stopped():
            time.sleep(0.3)

    def step(a):
        a += 1.0
        compiles()

    report = it.profile(it.program(step, backend=backend), (np.ones(9),))
    assert report.callbacks[0].seconds <= report.seconds < 0.3
