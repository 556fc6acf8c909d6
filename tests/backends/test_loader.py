import sys

import pytest

from lodcheck import reference
from lodcheck.backends import BackendError, BackendUnavailable, load, names
from lodcheck.backends.builtin import BUILTINS, Builtin


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "a_neighbour.py").write_text("answer = 42")
    (tmp_path / "own_kernels.py").write_text(
        "from a_neighbour import answer\nclass Kernels:\n    answer = 43"
    )
    return tmp_path


def test_every_form_of_spec(folder):
    assert load("reference") is load("lodcheck.reference") is reference
    assert load("own_kernels.py").answer == load(str(folder / "own_kernels.py")).answer == 42
    assert load("own_kernels").answer == 42
    for spec in ("own_kernels.py:Kernels", "own_kernels:Kernels"):
        assert load(spec).answer == 43 and not isinstance(load(spec), type)


def test_a_file_may_be_named_like_an_installed_package(folder):
    (folder / "numpy.py").write_text("import numpy\nanswer = numpy.float32(1)")
    assert load("numpy.py").answer == 1


def test_a_registered_name(folder):
    metadata = folder / "own_kernels-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: own-kernels\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[lodcheck.backends]\nmine = own_kernels:Kernels\n")
    sys.path.append(str(folder))
    assert "mine" in names() and load("mine").answer == 43


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("own_kernels.py:Kernel", "has no object 'Kernel'; did you mean 'Kernels'"),
        ("no.such.module", "unknown backend"),
        ("", "unknown backend"),
        ("a/folder", "unknown backend"),
    ],
)
def test_an_unknown_spec_is_named(spec, message):
    with pytest.raises(BackendError, match=message):
        load(spec)


def test_a_missing_framework_says_what_to_install(monkeypatch):
    monkeypatch.setitem(BUILTINS, "paddle", Builtin("", "", ("not_installed",), BUILTINS["paddle"].install))
    with pytest.raises(
        BackendUnavailable, match=r'not_installed is not installed; run pip install "\.\[paddle\]"'
    ):
        load("paddle")
