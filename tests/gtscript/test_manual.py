"""The examples in the manual run."""

import re
from pathlib import Path

import pytest

import isotach as it
from tests.gtscript.support import load

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["stencils.md", "gtscript.md"])
def test_examples(page):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert "assert" in example
    load(example)


def test_the_error_that_is_shown():
    text = (DOCS / "stencils.md").read_text()
    example, shown = re.findall(r"```(?:python|text)\n(.*?)```", text, re.DOTALL)
    with pytest.raises(it.CompileError) as caught:
        load(example.replace("slope[-1", "slop[-1"))
    assert str(caught.value).replace(caught.value.file, "model.py") == shown.rstrip()
