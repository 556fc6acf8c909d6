"""What needs no worker process works where Python lacks what Windows' lacks."""

import subprocess
import sys

LIKE_WINDOWS = """
import os, signal, sys
import subprocess, multiprocessing.connection, multiprocessing.reduction  # on Windows these have other branches
for module in ("resource", "fcntl", "termios", "pwd"):
    sys.modules[module] = None
for holder, names in ((os, "fork killpg setsid sched_getaffinity"), (signal, "SIGHUP SIGQUIT SIGKILL")):
    for name in names.split():
        delattr(holder, name)
from lodcheck.conformance.cli import main
main()
"""


def test_each_command_works_or_says_why_not(tmp_path):
    for line, status, said in (
        ("run numpy --op relu --check output --profile quick --in-process", 0, "numpy conforms"),
        ("report lodcheck-results/result.json --html page.html", 0, ""),
        ("export cases --op relu --check output --profile quick", 0, "Exported"),
        ("run numpy --op relu", 2, "need a POSIX system"),
    ):
        command = [sys.executable, "-c", LIKE_WINDOWS, *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status and said in done.stdout + done.stderr, done.stderr
        assert "Traceback" not in done.stderr
