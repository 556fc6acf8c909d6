"""Follows a page of the manual as a reader would: saves its files, applies its edits and runs its blocks."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL = ROOT / "docs/guides/tutorial.md"
PROGRAMS = Path(sys.executable).parent
FRAMEWORKS = ("torch", "paddle", "onnx", "onnxruntime", "openvino", "jax")
# Added to a command that does not have the option, so that a run of minutes takes seconds.
NARROWING = {
    "lodcheck run numpy torch paddle": {"--op": "relu", "--check": "extremes", "--jobs": "1"},
    "lodcheck run numpy --op gru": {"--check": "output --check gradient"},  # one for each shard
    "lodcheck run": {"--profile": "quick", "--dtype": "float32", "--check": "output"},
    "lodcheck run paddle": {"--jobs": "1"},
    "lodcheck export": {"--profile": "quick", "--check": "output"},
}
SMALL_BENCH = " --lengths 3,1 --repeats 1 --reuse-processes"
CALL_THE_TESTS = (
    "\nfor name, test in list(globals().items()):\n    if name.startswith('test_'):\n        test()\n"
)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def narrowed(command):
    if command.startswith("lodcheck bench"):
        return re.sub(r" --width \d+", "", command) + SMALL_BENCH + " --width 4" * ("--set" not in command)
    for start, options in NARROWING.items():
        if command.startswith(start) and "--budget" not in command:
            command += "".join(f" {name} {value}" for name, value in options.items() if name not in command)
    return command


def skip_unless_installed(page):
    code = " ".join(text for _, text in blocks(page))
    if missing := [name for name in FRAMEWORKS if name in code and not find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    if re.search(r"\bcc\b|cupy", code) and not shutil.which("g++"):
        pytest.skip("g++ is not installed")


def follow(page, folder, programs=PROGRAMS, examples=ROOT / "examples"):
    """`programs` is the folder of `python` and `lodcheck`. The tutorial's commands run as they stand."""
    skip_unless_installed(page)
    shutil.copytree(examples, folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    environment = dict(os.environ)
    if programs != PROGRAMS:  # another environment must use its own lodcheck
        environment.pop("PYTHONPATH", None)
    environment["PATH"] = f"{programs}{os.pathsep}{environment['PATH']}"

    def shell(command, status=0):
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return " ".join(done.stdout.split())

    program = printed = ""
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|toml))\n", text):
            (folder / named[1]).write_text(text)
        elif language == "python":
            program += text.replace('load("cupy")', 'load("cupy-emulated")')
        elif language == "diff":
            name, old, new = text.splitlines()
            path = folder / name.removeprefix("--- ")
            assert old[1:] in path.read_text()
            path.write_text(path.read_text().replace(old[1:], new[1:]))
        elif language == "sh":
            for line in text.splitlines():
                command, _, remark = map(str.strip, line.partition("  # "))
                if not command.startswith("pip install"):  # test_packaging.py does that
                    command = re.sub("^pytest", "python -m pytest", command)
                    printed = shell(
                        command if page == TUTORIAL else narrowed(command), int(remark == "exits 1")
                    )
        elif language == "json":
            json.loads(text)
        else:
            assert language == "text"
            for line in re.findall(r"^(?:\[1\] FAIL|  Hint):.*", text, re.MULTILINE):
                # The size of the error depends on the cases drawn.
                assert " ".join(re.sub(r"(\(major|\(edge|\(precision):.*", r"\1", line).split()) in printed
            # A condition's first part, which the order of the cases does not change.
            for claim in re.findall(r"^  When: +([^,;\n]*)", text, re.MULTILINE):
                assert claim in printed
    if program:
        (folder / "page.py").write_text(program + CALL_THE_TESTS)
        shell("python page.py")
