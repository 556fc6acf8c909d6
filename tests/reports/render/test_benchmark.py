from lodcheck.reports.model.benchmark import Timing
from lodcheck.reports.render.benchmark import benchmark_table
from tests.reports.made_up import with_timings


def test_the_figures_of_a_row():
    benchmark = with_timings(
        Timing("numpy", "", "correct", seconds=[0.001]),
        Timing("other", "", "correct", seconds=[0.005, 0.003, 0.004, 0.1, 0.002], peak_bytes=3 << 19),
    )
    row = benchmark_table(benchmark).splitlines()[-1]
    assert row.split() == ["other", "correct", "4.00", "50%", "5", "250,000", "1.5", "4.00"]


def test_control_characters_stay_text():
    table = benchmark_table(with_timings(Timing("a\x1b[31m\nb", "", "crash", "c\x07\rd")))
    assert all(line.isprintable() for line in table.split("\n")) and "a\\x1b[31m b" in table
