import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import Registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell
from lodcheck.conformance.tolerance import comparison
from lodcheck.conformance.tolerance.allowance import Perturbed
from tests.conformance.builtin import OPERATORS

DRAW = """
from lodcheck.conformance import strategies
from lodcheck.conformance.search.drawing import examples
print(examples(strategies.lengths(), 200, 0))
"""


def test_the_user_s_source_changes_no_case_and_no_folder_is_left(tmp_path):
    (tmp_path / "numbers_of_mine.py").write_text(f"NUMBERS = {list(range(101, 130))}")
    plain, beside_numbers = (
        subprocess.check_output([sys.executable, "-B", "-c", first + DRAW], cwd=tmp_path)
        for first in ("", "import numbers_of_mine")
    )
    assert plain == beside_numbers
    assert [path.name for path in tmp_path.iterdir()] == ["numbers_of_mine.py"]


def test_deep_climbs_to_a_marginal_fault_that_as_many_planned_cases_miss(monkeypatch):
    def drifting(x):
        """Its error grows with the width and with the rows, and is within the allowance unless both are extreme."""
        share = len(x) * x.shape[-1] / 128.9**2 / (1 if x.ndim == 3 else 1.5)
        return (np.tanh(x.astype("f8")) - share * 32 * 2.0**-23 * np.sign(x)).astype("f4")

    # On small inputs that error is also a steady one, which would be found without a climb.
    monkeypatch.setattr(comparison, "steady_error", lambda *_: None)
    # Beside 32 epsilons, the rounding of the result hardly blurs the slope that is climbed.
    operators = Registry({"tanh": replace(OPERATORS["tanh"], allowance=lambda case: Perturbed())})

    def caught(seed, **profile):
        session = InProcessSession(SimpleNamespace(tanh=drifting), operators)
        options = Options(replace(PROFILES["deep"], cases=1, **profile), seed, explain=False)
        return search(session, Cell("tanh", "float32", "output"), options).status == "fail"

    climbing = sum(caught(seed, fewest=200) for seed in range(6))
    assert climbing > sum(caught(seed, fewest=400, climbs=False) for seed in range(6)) and climbing >= 3
