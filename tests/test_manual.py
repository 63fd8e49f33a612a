"""The examples in the manual run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import isotach as it
from tests.gtscript.support import load

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their blocks are fragments, or search for half a minute.
NOT_RUN = ("architecture.md", "tools.md")


def examples(page):
    return "".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.name not in NOT_RUN], ids=lambda p: p.name
)
def test_examples(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(examples(page))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    if "NoDeviceError" in done.stderr:
        pytest.skip(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_error_that_is_shown():
    text = (ROOT / "docs" / "stencils.md").read_text()
    example, shown = re.findall(r"```(?:python|text)\n(.*?)```", text, re.DOTALL)
    with pytest.raises(it.CompileError) as caught:
        load(example.replace("slope[-1", "slop[-1"))
    assert str(caught.value).replace(caught.value.file, "model.py") == shown.rstrip()
