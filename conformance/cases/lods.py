"""The lengths of an operator's further LoDs, such as the keys' beside the queries'. They follow from the first."""

import zlib
from functools import lru_cache

import numpy as np

from lodcheck.conformance.cases.recipe import Lengths, Recipe


def up_to(longest: int) -> str:
    return f"up_to_{longest}"


ALIKE, WITH_EMPTIES = ("same", "longer", "shorter"), ("some_empty", "all_empty")
RELATIONS = (*ALIKE, "other", "ones", *WITH_EMPTIES, *map(up_to, (17, 33, 65, 129)))
LONG_SECOND_LENGTHS = (
    300,
    600,
    1024,
    1100,
    2100,
    4200,
    8300,
    66_000,
)  # only in fixed cases: a few queries beside a long cache of keys
EVERY_RELATION = (*RELATIONS, *map(up_to, LONG_SECOND_LENGTHS))


def relation_axis(lod: str) -> str:
    return f"{lod}_lengths"


def lengths_of(recipe: Recipe, lod: str | None) -> Lengths:
    return _following(recipe.lengths, lod, recipe[relation_axis(lod)], recipe.seed) if lod else recipe.lengths


@lru_cache(16)  # each estimate of a recipe's work asks again
def _following(first_lengths: Lengths, lod: str, relation: str, seed: int) -> Lengths:
    first = np.array(first_lengths)
    random = np.random.default_rng([seed, zlib.crc32(lod.encode())])
    short = random.integers(1, 7, len(first))
    if relation.startswith("up_to_"):
        short[random.integers(len(first))] = int(relation.removeprefix("up_to_"))
    elif relation == "some_empty":
        short[random.integers(len(first), size=(len(first) + 2) // 3)] = 0
    lengths = {
        "same": first,
        "longer": first + 1 + (short - 1) // 2,
        "shorter": np.minimum(first, np.maximum(first - 1 - (short - 1) // 2, 1)),
        "ones": np.ones_like(first),
        "all_empty": np.zeros_like(first),
    }.get(relation, short)
    return tuple(lengths.tolist())
