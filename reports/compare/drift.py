"""Whether counts from two runs differ by more than another seed would make them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lodcheck.reports.model.run import BACKWARD_DECLINED, SHARE_EDGES, Result

Pair = tuple[Result, Result]  # one check, in the baseline and now

# A run makes about a thousand such comparisons, so each must very rarely be fooled.
CHANCE = 1e-5
# On the very same cases, the worst error may grow by this factor, or stay below this share of the allowance.
GROWTH, NEGLIGIBLE = 4, 1 / 16


def chance_of_excess(old_hits: int, old_size: int, new_hits: int, new_size: int) -> float:
    """Fisher's exact test: how often the new sample would get so many hits if both had one source."""
    if new_hits * old_size <= old_hits * new_size:
        return 1.0
    hits = old_hits + new_hits
    everything = _log_choose(old_size + new_size, hits)
    # The terms fall away quickly, and a file may claim any count.
    counts = range(new_hits, min(hits, new_size, new_hits + 1000) + 1)
    logs = (_log_choose(new_size, k) + _log_choose(old_size, hits - k) - everything for k in counts)
    return sum(math.exp(min(log, 0)) for log in logs)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def histogram(results: Sequence[Result]) -> list[int]:
    """The results' accuracy histograms, added up."""
    rows = [result.accuracy.histogram for result in results if result.accuracy]
    return [sum(counts) for counts in zip([0] * (len(SHARE_EDGES) + 1), *rows, strict=True)]


def worst_share(results: Sequence[Result]) -> float:
    return max((result.accuracy.worst for result in results if result.accuracy), default=0.0)


def errors_grew(pairs: Sequence[Pair], same_draws: bool) -> bool:
    """Whether the errors of the cases that passed are larger now.

    The worst error alone swings with the seed. So the whole distributions are compared, with the new errors
    halved: at some size there must still be more of them than chance explains.
    """
    for old, new in pairs:
        same_cases = same_draws and old.accuracy and old.coverage == new.coverage
        if same_cases and worst_share([new]) > max(GROWTH * worst_share([old]), NEGLIGIBLE):
            return True
    before, after = (histogram(side)[:-1] for side in ([old for old, _ in pairs], [new for _, new in pairs]))
    return any(
        chance_of_excess(sum(before[edge:]), sum(before), sum(after[edge + 1 :]), sum(after)) < CHANCE
        for edge in range(1, len(before) - 1)
    )


def declined_share(results: Sequence[Result]) -> tuple[int, int]:
    """Cases declined, and cases tried."""
    declined = sum(result.declined for result in results)
    return declined, declined + sum(result.cases + result.inconclusive + result.skipped for result in results)


def without_backward_declines(result: Result) -> Result:
    kept = {reason: n for reason, n in result.reasons.items() if not reason.startswith(BACKWARD_DECLINED)}
    dropped = sum(result.reasons.values()) - sum(kept.values())
    return replace(result, declined=max(result.declined - dropped, 0), reasons=kept)


def newly_declined(pairs: Sequence[Pair]) -> list[str]:
    """The reasons for which cases are now declined, if many more are than before."""
    olds, news = [old for old, _ in pairs], [new for _, new in pairs]
    (declined_before, tried_before), (declined, tried) = declined_share(olds), declined_share(news)
    if declined <= declined_before * tried / max(tried_before, 1):
        return []
    before, after = (
        sum((Counter(r.reasons) for r in side if r.declined), Counter[str]()) for side in (olds, news)
    )
    fresh = [reason for reason, _ in after.most_common() if reason not in before]
    fresh_count = min(sum(after[reason] for reason in fresh), declined)
    if chance_of_excess(0, tried_before, fresh_count, tried) < CHANCE:
        return fresh
    if chance_of_excess(declined_before, tried_before, declined, tried) < CHANCE:
        return fresh or list(after) or ["no reason given"]
    return []
