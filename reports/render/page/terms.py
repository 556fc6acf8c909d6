"""The short names in a finding, explained beside it."""

import re

from lodcheck.reports.model.run import Finding

# How a case's inputs, or its upstream gradients, were drawn.
KINDS_OF_VALUES = {
    "normal": "standard normal numbers",
    "negative": "all below -0.5",
    "ties": "only a few distinct numbers, so that many are equal",
    "small": "far below 1 in magnitude",
    "large": "about 20 times normal ones, or more for an upstream gradient",
    "mixed": "large sequences beside small ones",
    "integers": "-1, 0 and 1, which add exactly in any order",
    "zeros": "many are exactly 0",
    "sweep": "spread evenly from -20 to 20",
    "memory": "gates that keep the state for a hundred steps",
    "large_state": "an initial state of about 30 times normal values",
    "confident": "probabilities very near 0 and 1",
    "near_upper_bound": "just below an input's upper bound",
    "near_lower_bound": "just above an input's lower bound",
    "few_sequences": "a gradient on only a few sequences",
    "huge": "up to a few thousand, where exp overflows",
    "steep": "up to a few thousand, in every input that belongs to sequences",
    "limit": "near the largest number of the dtype",
    "tiny": "around the smallest normal number, so some are denormal",
    "nan": "one is NaN",
    "nan_row": "a row is NaN",
    "inf": "one is infinite",
    "minus_inf": "one, or a column, is -inf",
    "masked_inf": "runs of -inf, as under a mask",
    "masked_lowest": "runs of the dtype's lowest number, as under a mask",
    "masked_large": "runs of a large negative number, as under a mask",
}
_WORDS = {
    "allowance": "how far rounding alone may take a right kernel from the reference",
    "step": "a row within its sequence",
    "unit": "a column",
    "LoD": "the offsets that divide the rows into sequences",
    "upstream gradient": "the gradient of an output, which the backward pass is given",
}


def terms_of(finding: Finding, gravest: Finding) -> dict[str, str]:
    """Term -> its meaning, for those that the finding's words use."""
    said = " ".join(
        [finding.message, finding.explanation, finding.case, gravest.worst.case if gravest.worst else ""]
    )
    words = set(re.findall(r"\w+", said))
    terms = {size: meaning for size, meaning in _sizes(finding).items() if size in words}
    for kind, meaning in KINDS_OF_VALUES.items():
        # As in "ties values", "with ties or small values" and "the kind of values is small or ties".
        if re.search(
            rf"\b{kind}((, | or )\w+)* (upstream )?values\b|values is (\w+(, | or ))*{kind}\b", said
        ):
            terms[f"{kind} values"] = meaning
    return terms | {word: meaning for word, meaning in _WORDS.items() if set(word.split()) <= words}


def _sizes(finding: Finding) -> dict[str, str]:
    """Each is shown in the first two inputs that have it."""
    holders: dict[str, list[str]] = {}
    for name, shape in finding.shapes.items():
        for size in dict.fromkeys(re.findall(r"\b[A-Z]\w*|\w+_(?:size|width)\b", shape)):
            holders.setdefault(size, []).append(f"{name} is {shape}")
    sizes = {size: f"a size, where {' and '.join(shapes[:2])}" for size, shapes in holders.items()}
    return {"D": "the width of a row, or of a recurrent state"} | sizes
