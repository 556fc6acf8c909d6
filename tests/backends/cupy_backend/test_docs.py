import re
from pathlib import Path

from lodcheck.backends.cupy_backend.plan import plan_pass

PAGE = (Path(__file__).parents[3] / "docs/reference/cupy.md").read_text(encoding="utf-8")


def test_the_table_of_teams(emulator):
    rows = re.findall(r"^\| ([\d,]+) \| (\d+) \| (\d+) \| (.+?) \|", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for width, members, teams, weights in rows:
        width = int(width.replace(",", ""))
        plan = plan_pass(emulator.limits._replace(multiprocessors=132), ((width, 4 * width),), width, 4, 256)
        assert (plan.members, plan.teams, plan.on_chip) == (int(members), int(teams), True)
        assert bool(plan.overflow_bytes) == ("shared" in weights)
