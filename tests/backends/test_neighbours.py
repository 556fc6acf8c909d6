"""Two folders with modules of the same names."""

import importlib
import sys
from pathlib import Path

import pytest

from lodcheck.backends import BackendError, load
from lodcheck.conformance import assert_conforms, make_case

LAYOUTS = {  # the backend's source, and the file that holds `answer`
    "module": ("from impl import answer", "impl.py"),
    "indirect": ("from impl import answer", "deep.py", {"impl.py": "from deep import answer"}),
    "package": ("from impl.deep import answer", "impl/deep.py", {"impl/__init__.py": "from . import deep"}),
    "namespace": ("from impl.deep import answer", "impl/deep.py"),
    "by name": ("import importlib\nanswer = importlib.import_module('im' + 'pl').answer", "impl.py"),
    **{
        change: (
            f"import os, sys\nsys.path.{change}os.path.dirname(__file__) + '/src')\nfrom impl import answer",
            "src/impl.py",
        )
        for change in ("insert(0, ", "append(")
    },
}
LATE = "def answer():\n    import impl\n    return impl.answer()"


@pytest.fixture(autouse=True)
def fresh_imports(scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("impl", "deep", "backend")]:
        del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def lay_out(folder, source, holder="impl.py", more=None):
    write(folder, {"backend.py": source, holder: f"def answer(): return {folder!r}", **(more or {})})
    return f"{folder}/backend.py"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_folder_gets_its_own(layout):
    files = [lay_out(folder, *LAYOUTS[layout]) for folder in ("old", "new", "newer")]
    answers = [load(file).answer for file in files * 2]
    assert [answer() for answer in answers] == ["old", "new", "newer"] * 2
    assert answers[:3] == answers[3:]  # no neighbour ran twice
    assert all(vars(sys.modules[each.__globals__["__name__"]]) is each.__globals__ for each in answers)


@pytest.mark.parametrize("is_imported", [False, True])
def test_the_programs_own_module_neither_stands_in_nor_is_replaced(is_imported, monkeypatch):
    lay_out("old", "")
    monkeypatch.syspath_prepend("old")
    if is_imported:
        importlib.import_module("impl")
    assert load(lay_out("new", *LAYOUTS["module"])).answer() == "new"
    assert importlib.import_module("impl").answer() == "old"


def test_a_module_by_name_comes_from_the_working_folder(scratch, monkeypatch):
    for folder in ("old", "new"):
        lay_out(folder, *LAYOUTS["module"])
    for folder in ("old", "new"):
        monkeypatch.chdir(scratch / folder)
        assert load("backend").answer() == folder


def test_a_missing_neighbour_is_not_taken_from_another_folder():
    load(lay_out("old", *LAYOUTS["module"]))
    with pytest.raises(BackendError, match="No module named 'impl'"):
        load(lay_out("new", "import impl", "misspelt.py"))


@pytest.mark.parametrize("first", [LATE, "from impl import answer"])
@pytest.mark.parametrize(
    "second",
    [
        (LATE,),
        (LATE, "misspelt.py"),
        ("from deep import answer", "impl.py", {"deep.py": LATE}),
        ("def answer():\n    import deep", "impl.py", {"deep.py": "import impl"}),
        ("import impl", "impl/deep.py", {"impl/__init__.py": "def answer():\n    from . import deep"}),
        ("answer = lambda name='impl': __import__(name).answer()",),
    ],
)
def test_a_late_import_of_a_taken_name_is_refused(first, second):
    old = load(lay_out("old", first))
    with pytest.raises(BackendError, match=r"new/.*imports 'impl' only when it is called.*old/impl\.py"):
        load(lay_out("new", *second))
    assert old.answer() == "old"


def test_a_late_import_of_the_first_folder_stays_its_own():
    old, new = load(lay_out("old", LATE)), load(lay_out("new", *LAYOUTS["insert(0, "]))
    assert (old.answer(), new.answer()) == ("old", "new")


def test_a_module_that_both_share_runs_once():
    source = "import sys\nsys.path.append('common')\nimport impl\n" + LATE
    write("common", {"impl.py": "def answer(): return 'common'"})
    old, new = (load(lay_out(folder, source, "unused.py")) for folder in ("old", "new"))
    assert old.impl is new.impl is sys.modules["impl"] and new.answer() == "common"


def test_what_a_library_puts_on_the_path_serves_every_folder():
    write("site-packages/vendored", {"deep.py": "answer = 'vendored'"})
    load(lay_out("old", "import sys\nsys.path.append('site-packages/vendored')"))
    assert load(lay_out("new", "from deep import answer")).answer == "vendored"


def test_an_installed_package_stands_in_only_for_its_copy(scratch, monkeypatch):
    write("site-packages", {"impl.py": "def answer(): return 'copy'"})
    monkeypatch.syspath_prepend(scratch / "site-packages")
    assert load(lay_out("copy", *LAYOUTS["module"])).answer() == "copy"
    with pytest.raises(
        BackendError, match=r"imports 'impl', which would be the installed .*not .*new/impl\.py"
    ):
        load(lay_out("new", *LAYOUTS["module"]))


@pytest.mark.parametrize("late", [False, True])
def test_a_backend_is_not_judged_on_the_modules_of_its_definition(late):
    header = "from lodcheck.conformance import Rows, operator\nimport impl\n"
    declared = "@operator(inputs={'x': Rows('D')}, outputs={'out': Rows('D')})\n"
    kernel = "def scaled(x):\n    import impl\n" if late else "import impl\ndef scaled(x):\n"
    write("old", {"impl.py": "GAIN = 2", "defs.py": f"{header}{declared}def scaled(x): return impl.GAIN * x"})
    write("new", {"impl.py": "GAIN = 3", "k.py": kernel + "    return x.with_data(impl.GAIN * x.data)"})
    case = make_case("scaled", "float32", [2], define="old/defs.py")
    with pytest.raises(AssertionError, match="FAIL: output of scaled"):
        assert_conforms("new/k.py", case)
    with pytest.raises(BackendError if late else AssertionError, match="imports 'impl'" if late else "FAIL"):
        assert_conforms(load("new/k.py"), case)
