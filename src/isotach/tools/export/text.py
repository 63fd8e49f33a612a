"""Users' text as names, strings and comments of C and Fortran, and the templates that take these."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")
# Fortran's limit.
_LONGEST_NAME = 63
_LONGEST_LIBRARY_NAME = 40


class _Template(string.Template):
    # Make and CMake have their own use for the dollar.
    delimiter = "@"


def filled(template: str, /, **values: object) -> str:
    return _Template((TEMPLATES / template).read_text(encoding="utf-8")).substitute(values)


def identifier(path: str) -> str:
    """It never ends in an underscore, so names that do are free for the generated code."""
    name = re.sub("[^A-Za-z0-9]+", "_", path).strip("_")
    return name if name[:1].isalpha() else f"x{name}"


def library_name(name: str) -> str:
    is_valid = isinstance(name, str) and re.fullmatch("[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name)
    if not is_valid or len(name) > _LONGEST_LIBRARY_NAME:
        raise ValueError(
            f"{name!r} cannot name a library: use up to {_LONGEST_LIBRARY_NAME} letters, digits and "
            "underscores, with a letter first and no underscore last"
        )
    return name


def distinct_names(paths: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """An identifier for each path. Fortran ignores case, so later namesakes get `_2`, `_3` and so on."""
    wanted = [identifier(path)[:_LONGEST_NAME].rstrip("_") for path in paths]
    taken = {name.lower() for name in reserved}
    avoided = {name.lower() for name in wanted}
    names = []
    for first in wanted:
        name, count = first, 1
        while name.lower() in taken or (count > 1 and name.lower() in avoided):
            count += 1
            name = f"{first[: _LONGEST_NAME - 1 - len(str(count))].rstrip('_')}_{count}"
        taken.add(name.lower())
        names.append(name)
    return names


def c_name(name: str) -> str:
    reserved = (TEMPLATES / "reserved.txt").read_text(encoding="utf-8").split()
    return f"{name}_" if name in reserved else name


def c_string(text: str) -> str:
    characters = map(chr, text.encode("utf-8", "backslashreplace"))
    return (
        '"'
        + "".join(c if " " <= c <= "~" and c not in '"\\?' else f"\\{ord(c):03o}" for c in characters)
        + '"'
    )


def comment(text: str) -> str:
    """One line that can neither end a comment of either language, nor continue it."""
    plain = text.encode("unicode_escape").decode("ascii")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain).rstrip("\\")
