"""Users' text as names, strings and comments of C and Fortran, and the templates that take these."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")
# Fortran's limit.
_LONGEST_NAME = 63
_LONGEST_LIBRARY_NAME = 40
# The module uses these, and its own name would hide them.
_FORTRAN_NAMES = "any|huge|present|size|transfer|c_(bool|double|float|int32_t|int64_t)"
# The types and macros of stdint.h and stddef.h.
_C_NAMES = r"u?int\w*_t|(U?INT\w*|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)_(MIN|MAX|WIDTH)"


class _Template(string.Template):
    # Make and CMake have their own use for the dollar.
    delimiter = "@"


def filled(template: str, /, **values: object) -> str:
    return _Template((TEMPLATES / template).read_text(encoding="utf-8")).substitute(values)


def _spelled(character: str) -> str:
    """Without their Greek letters, a time step would be `t` and most fields would be `x`."""
    greek = re.fullmatch(r"GREEK \w+ LETTER (\w+)", unicodedata.name(character, ""))
    if greek:
        return f" {greek[1].lower().replace('lamda', 'lambda')} "
    return "" if unicodedata.combining(character) else character


def identifier(path: str) -> str:
    """It never ends in an underscore, so names that do are free for the generated code."""
    letters = "".join(map(_spelled, unicodedata.normalize("NFKD", path)))
    name = re.sub("[^A-Za-z0-9]+", "_", letters).strip("_")
    return name if name[:1].isalpha() else f"x{name}"


def library_name(name: str) -> str:
    is_valid = isinstance(name, str) and re.fullmatch("[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name)
    if not is_valid or len(name) > _LONGEST_LIBRARY_NAME:
        raise ValueError(
            f"{name!r} cannot name a library: use up to {_LONGEST_LIBRARY_NAME} letters, digits and "
            "underscores, with a letter first and no underscore last"
        )
    if re.fullmatch(_FORTRAN_NAMES, name.lower()):
        raise ValueError(f"{name!r} cannot name a library, as Fortran has that name: give another as name=")
    return name


def distinct_names(paths: Sequence[str], reserved: Iterable[str], kept: int = 0) -> list[str]:
    """An identifier for each path. Fortran ignores case, so namesakes get `_2`, `_3` and so on.

    The first `kept` paths choose first, and then those that are identifiers as they stand.
    """
    wanted = [identifier(path)[:_LONGEST_NAME].rstrip("_") for path in paths]
    taken = {name.lower() for name in reserved}
    avoided = {name.lower() for name in wanted}
    names = list(wanted)
    for n in sorted(range(len(paths)), key=lambda n: n >= kept and 1 + (wanted[n] != paths[n])):
        count = 1
        while names[n].lower() in taken or (count > 1 and names[n].lower() in avoided):
            count += 1
            names[n] = f"{wanted[n][: _LONGEST_NAME - 1 - len(str(count))].rstrip('_')}_{count}"
        taken.add(names[n].lower())
    return names


def c_name(name: str, library: str) -> str:
    """In C++ a member hides the type of its name from those that follow."""
    reserved = (TEMPLATES / "reserved.txt").read_text(encoding="utf-8").split()
    is_reserved = name in reserved or re.fullmatch(f"{_C_NAMES}|{library}_(array|procedure|arguments)", name)
    return f"{name}_" if is_reserved else name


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
