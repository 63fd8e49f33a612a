import json
from dataclasses import replace
from pathlib import Path

import pytest

from isotach.ir import serial
from tests.ir.samples import doubling, everything

SAMPLE = Path(__file__).with_name("program-v1.json")


def test_the_version_1_sample_loads_and_is_saved_alike():
    assert serial.loads(SAMPLE.read_text()) == everything()
    assert serial.dumps(everything(line=99)) == SAMPLE.read_text().strip()


@pytest.mark.parametrize("number", [0.0, -0.0, float("nan"), float("-inf"), 5e-324, 0.1])
def test_floats_keep_their_bits(number):
    assert serial.loads(serial.dumps(everything(number=number))) == everything(number=number)


def test_deep_expressions_are_flat():
    text = serial.dumps(doubling(5000))
    assert len(text) < 200_000
    assert serial.loads(text) == doubling(5000)


def test_the_fingerprint_ignores_made_up_names_and_locations():
    other = everything(temporary="%flux.7", local="%y.2", kernel="other", line=8)
    assert serial.fingerprint(replace(other, name="x")) == serial.fingerprint(everything())


def test_the_fingerprint_sees_what_matters():
    plain = everything()
    strided = replace(plain, buffers=(replace(plain.buffers[0], dense=False), *plain.buffers[1:]))
    programs = [plain, strided, everything(argument="state.v"), everything(number=0.0)]
    assert len(set(map(serial.fingerprint, programs))) == len(programs)


@pytest.mark.parametrize("text", ["", "[]", "{}", b"\xff\xfe\xff", "[" * 100_000, SAMPLE.read_text()[:-9]])
def test_other_files_are_refused(text):
    with pytest.raises(ValueError, match="saved"):
        serial.loads(text)


def test_another_version_is_refused():
    with pytest.raises(ValueError, match="version 2"):
        serial.from_data({**serial.to_data(everything()), "version": 2})


def places(data):
    for key in range(len(data)) if isinstance(data, list) else data if isinstance(data, dict) else ():
        yield data, key
        yield from places(data[key])


def test_any_damaged_item_is_refused_or_loads_as_it_stands():
    data = json.loads(SAMPLE.read_text())
    refused = 0
    for parent, key in list(places(data)):
        good = parent[key]
        for bad in (None, -1, "x", [], True):
            parent[key] = bad
            try:
                program = serial.from_data(data)
            except ValueError:
                refused += 1
            else:
                assert serial.loads(serial.dumps(program)) == program
        parent[key] = good
    assert refused > 1500
