import re
import runpy
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "prototyping.md"


def test_the_tutorials_code_runs(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    program = tmp_path / "tutorial.py"
    program.write_text("\n".join(blocks), encoding="utf-8")
    assert runpy.run_path(str(program))["shares"].keys() == {"w_in", "bias", "w_gate", "w_state"}
