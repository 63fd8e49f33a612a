import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from isotach import cache, cli, log


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty cache for each test, and none of the user's settings."""
    cache.source_digest()  # Or the first test alone would find its record in the cache.
    for name in [name for name in os.environ if name.startswith("ISOTACH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "cache"))
    log.forget_warnings()
    return tmp_path / "cache"


class Wrapper:
    """A CC that counts its runs from outside, and does `before` ahead of each."""

    def __init__(self, path):
        self.path = path
        self.log = path.with_suffix(".log")
        self.log.touch()
        self.rewrite()

    def rewrite(self, before="", after="", compiler=None):
        real = compiler or shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
        self.path.write_text(f'#!/bin/sh\necho "$@" >> "{self.log}"\n{before}\nexec {real} "$@" {after}\n')
        self.path.chmod(0o755)

    def runs(self):
        """The command lines since the last time of asking."""
        lines = self.log.read_text().splitlines()
        self.log.write_text("")
        return lines

    def builds(self):
        return [line for line in self.runs() if "-shared" in line]


@pytest.fixture
def cc(tmp_path, monkeypatch):
    wrapper = Wrapper(tmp_path / "counting-cc")
    monkeypatch.setenv("CC", str(wrapper.path))
    return wrapper


class Python:
    """Runs scripts in fresh processes."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, script, *arguments, cwd=None, **environment):
        return subprocess.Popen(
            [sys.executable, str(script), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=cwd,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        )

    def run(self, script, *arguments, **environment):
        process = self.start(script, *arguments, **environment)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output.strip()

    def together(self, count, script, *arguments, **environment):
        """Start scripts that print a line when ready and then read one; release them all at once."""
        processes = [self.start(script, *arguments, **environment) for _ in range(count)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.write("go\n")
            process.stdin.flush()
        return [tuple(text.strip() for text in process.communicate(timeout=120)) for process in processes]


@pytest.fixture
def python(tmp_path):
    return Python(tmp_path)


@pytest.fixture
def command(capsys):
    """Run `isotach ...`, and give its exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = cli.main([str(argument) for argument in arguments])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture(params=["empty", "cut", "alter", "extend", "delete"])
def damage(request):
    def apply(path):
        data = path.read_bytes()
        middle = len(data) // 2
        if request.param == "delete":
            path.unlink()
            return
        altered = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
        path.write_bytes(
            {"empty": b"", "cut": data[:middle], "alter": altered, "extend": data + b" "}[request.param]
        )

    return apply
