import re
from pathlib import Path

from lodcheck.backends.cupy_backend.plan import plan_pass
from tools.gpu_check.command import SECONDS
from tools.gpu_check.plan import GPU, plan

PAGE = (Path(__file__).parents[3] / "docs/reference/cupy.md").read_text(encoding="utf-8")


def test_the_table_of_teams(emulator):
    rows = re.findall(r"^\| ([\d,]+) \| (\d+) \| (\d+) \| (.+?) \|", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for width, members, teams, weights in rows:
        width = int(width.replace(",", ""))
        chosen = plan_pass(
            emulator.limits._replace(multiprocessors=132), ((width, 4 * width),), width, 4, 256
        )
        assert (chosen.members, chosen.teams, chosen.on_chip) == (int(members), int(teams), True)
        assert bool(chosen.overflow_bytes) == ("shared" in weights)


def test_the_table_of_rounds(tmp_path):
    rows = re.findall(r"^\| \d \| (\d+) \| `(\w+)` \|", PAGE, re.MULTILINE)
    assert rows == [(str(share), stages[0].part) for share, stages in plan(GPU, tmp_path, 16)]
    assert sum(int(seconds) for seconds, _ in rows) == SECONDS
