"""The project as users get it: built, and installed away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile

import pytest

from tests.manual import ROOT, TUTORIAL, follow

PACKAGES = ("reference", "backends", "reports", "conformance")
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, copy / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def check_installed(requirement, folder):
    """In an environment that has the dependencies, but not the editable lodcheck that the tests run on."""
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    (packages,) = (folder / "env").glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    subprocess.run(
        [*PIP, "--python", python, "install", *OFFLINE, "--ignore-installed", requirement], check=True
    )

    work = folder / "work"
    for name in ("backends", "reports"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('the user\\'s own package was imported')")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": work, "env": environment, "capture_output": True, "text": True}
    where = subprocess.run([python, "-c", "import lodcheck.reports as r; print(r.__file__)"], **options)
    assert where.stdout.startswith(str(packages))
    arguments = [
        "run",
        "numpy",
        "--profile",
        "quick",
        "--op",
        "gru",
        "--dtype",
        "float32",
        "--html",
        "page.html",
    ]
    done = subprocess.run([folder / "env/bin/lodcheck", *arguments], **options)
    assert done.returncode == 0, done.stderr
    assert "numpy conforms" in done.stdout and (work / "page.html").exists()


def test_the_wheel_holds_every_file_and_runs(source, tmp_path):
    files = {
        str("lodcheck" / path.relative_to(source))
        for p in PACKAGES
        for path in (source / p).rglob("*")
        if path.is_file()
    }
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files
    check_installed(wheel, tmp_path)
    follow(TUTORIAL, tmp_path / "work", tmp_path / "env/bin")


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_it_installs_from_a_git_url(source, tmp_path):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (
        ["init", "-q"],
        ["add", *PACKAGES, "pyproject.toml", "README.md"],
        ["commit", "-qm", "All"],
    ):
        subprocess.run(["git", *identity, *command], cwd=source, check=True)
    check_installed(f"git+{source.as_uri()}", tmp_path)
