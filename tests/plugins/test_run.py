"""`isotach run` starts a script as Python would."""

import subprocess
import sys

import pytest


def run(folder, *command):
    return subprocess.run(
        [sys.executable, "-m", "isotach", "run", *command], cwd=folder, capture_output=True, text=True
    )


def test_it_passes_on_arguments_and_the_exit_status(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "settings.py").write_text("STATUS = 7\n")
    (tmp_path / "model" / "my script.py").write_text(
        "import sys, settings\nprint(__name__, sys.argv)\nsys.exit(settings.STATUS)\n"
    )
    done = run(tmp_path, "--backend", "cpu", "model/my script.py", "--backend", "x", "-m", "--", "-h")
    assert done.stdout == "__main__ ['model/my script.py', '--backend', 'x', '-m', '--', '-h']\n"
    assert done.returncode == 7


def test_it_runs_a_module(tmp_path):
    (tmp_path / "model.py").write_text("import sys\nprint(__name__, sys.argv[1:])\n")
    done = run(tmp_path, "-m", "model", "--steps", "3", "--", "x")
    assert (done.stdout, done.returncode) == ("__main__ ['--steps', '3', '--', 'x']\n", 0)


def test_the_script_is_still_main_when_python_exits(tmp_path):
    text = "import atexit, pickle\nclass A: pass\natexit.register(lambda: print(bool(pickle.dumps(A()))))\n"
    (tmp_path / "model.py").write_text(text)
    assert run(tmp_path, "model.py").stdout == run(tmp_path, "-m", "model").stdout == "True\n"


@pytest.mark.parametrize("error", ["ValueError", "OSError"])
def test_the_scripts_error_is_its_own(tmp_path, error):
    (tmp_path / "model.py").write_text(f"raise {error}('bad')\n")
    done = run(tmp_path, "model.py")
    assert done.returncode == 1
    assert done.stderr.endswith(f"{error}: bad\n") and done.stderr.count("File ") == 1


@pytest.mark.parametrize("command", [(), ("absent.py",), ("-m",), ("--backend", "x", "a.py")])
def test_bad_input_is_one_line(tmp_path, command):
    done = run(tmp_path, *command)
    assert done.returncode == 2 and "error" in done.stderr and "Traceback" not in done.stderr


def test_it_imports_no_framework_that_the_script_does_not(tmp_path):
    (tmp_path / "model.py").write_text(
        "import sys\nassert not {'gt4py', 'ndsl', 'dace'} & sys.modules.keys()\n"
    )
    assert run(tmp_path, "model.py").returncode == 0


def test_a_script_may_close_its_output(tmp_path):
    (tmp_path / "model.py").write_text("import sys\nprint(__builtins__.__name__)\nsys.stdout.close()\n")
    done = run(tmp_path, "model.py")
    assert (done.stdout, done.stderr, done.returncode) == ("builtins\n", "", 0)
