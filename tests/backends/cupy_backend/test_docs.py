"""What docs/reference/cupy.md promises of the persistent path and of the check."""

import pytest

from lodcheck.backends.cupy_backend.plan import plan_pass
from tools.gpu_check.command import SECONDS
from tools.gpu_check.plan import GPU, plan


@pytest.mark.parametrize(
    ("width", "blocks", "teams", "needs_shared_memory"),
    [
        (32, 1, 256, False),
        (128, 1, 256, True),
        (256, 8, 16, False),
        (512, 32, 4, False),
        (1024, 128, 1, False),
    ],
)
def test_an_h100_keeps_a_float32_lstms_weights_on_chip(emulator, width, blocks, teams, needs_shared_memory):
    chosen = plan_pass(emulator.limits._replace(multiprocessors=132), ((width, 4 * width),), width, 4, 256)
    assert (chosen.members, chosen.teams, chosen.on_chip) == (blocks, teams, True)
    assert bool(chosen.overflow_bytes) == needs_shared_memory


def test_the_rounds_share_nine_minutes(tmp_path):
    assert sum(share for share, _ in plan(GPU, tmp_path, 16)) == SECONDS == 9 * 60
