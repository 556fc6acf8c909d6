import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lodcheck.backends.schedule import Schedule


@given(st.lists(st.integers(0, 5), max_size=6), st.booleans())
def test_packed_rows_are_time_major_and_longest_first(lengths, is_reverse):
    offsets = np.cumsum([0, *lengths])
    schedule = Schedule.of(offsets, is_reverse)
    order = sorted(range(len(lengths)), key=lambda n: -lengths[n])
    steps = [
        [offsets[n + 1] - 1 - t if is_reverse else offsets[n] + t for n in order if lengths[n] > t]
        for t in range(max(lengths, default=0))
    ]
    assert schedule.order.tolist() == order
    assert schedule.batch_sizes.tolist() == [len(step) for step in steps]
    assert schedule.rows.tolist() == [row for step in steps for row in step]
    assert schedule.rows[schedule.packed_rows].tolist() == list(range(sum(lengths)))
    assert schedule.order[schedule.slots].tolist() == list(range(len(lengths)))
