"""The allowance of any definition, from noise in each of its steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import Case, float_arrays, map_floats
from lodcheck.conformance.operators.defining.batching import Steps
from lodcheck.conformance.operators.evaluation import StepNoise
from lodcheck.conformance.tolerance.allowance import Noisy, Perturbed, absorbing, covering
from lodcheck.conformance.tolerance.elements import CLEARLY_INSIDE
from lodcheck.conformance.tolerance.expectation import Allowances, Expectation, Provisional
from lodcheck.conformance.tolerance.noise import Noise, noise_rounds, steady_runs
from lodcheck.reference.lod_tensor import Array, like, rows_of
from lodcheck.reference.signature import Scope

_AT_ONCE = 256  # sequences
_MANY_ROWS = 2000  # among so many values, one run finds the largest move as well as several do
_UNCHANGED = 1e-9  # of a gradient or its upstream one: far above the rounding of float64
_HEADROOM = 4  # a kernel that scales at another step overflows a little sooner


@dataclass(frozen=True)
class EveryStep(Noisy):
    """An allowance from noise in each step.

    Noise runs are costly, so only the sequences with the largest errors get them.
    """

    mathematics: Steps
    follows_the_result = True

    def estimates(self, expectation: Expectation) -> Iterator[Allowances]:
        rounding = expectation.rounding
        allowances = {
            name: np.zeros(())
            if expectation.operator.tensors[name].integer
            else rounding.units
            * np.maximum(rounding.epsilon * expectation.magnitude(name), rounding.smallest)
            for name in expectation.values
        }
        yield allowances
        lengths = _lengths(expectation)
        waiting = np.ones(len(lengths), bool)

        def are_many(sequences: Array) -> bool:
            return bool(len(sequences) > _AT_ONCE or lengths[sequences].sum() > _MANY_ROWS)

        while len(sequences := _doubtful(expectation, waiting, CLEARLY_INSIDE if waiting.all() else 1)):
            waiting[sequences] = False
            for few in (True, False):
                if not len(sequences) or few != are_many(sequences):
                    continue
                for runs in noise_rounds(rounding.epsilon, can_be_biased=True, few=few):
                    for count, noise in enumerate(runs if len(sequences) else (), 1):
                        moved = self._noisy(expectation, noise, sequences)
                        allowances = covering(expectation, allowances, moved, noise)
                        if count < len(runs):
                            yield Provisional(allowances)
                    yield allowances
                    sequences = _doubtful(expectation, ~waiting, 1)
            if len(sequences):
                allowances = absorbing(expectation, allowances)
                yield allowances
                sequences = _doubtful(expectation, ~waiting, 1)
            if len(sequences):  # wrong for certain. The sequences that still wait are not called wrong
                yield {
                    name: np.where(expectation.marked(name, [waiting]), np.inf, allowance)
                    for name, allowance in allowances.items()
                }
                return

    def noise_runs(self, expectation: Expectation) -> Iterator[tuple[Noise, dict[str, Array]]]:
        every = np.arange(len(_lengths(expectation)))
        for noise in steady_runs(expectation.rounding.epsilon, can_be_biased=True):
            yield noise, self._noisy(expectation, noise, every)

    def required_nans(self, expectation: Expectation) -> dict[str, Array]:
        """The reference's NaNs that depend on a NaN in an input. A kernel may skip a 0 x NaN."""
        case = expectation.case
        if expectation.backward or not any(
            np.isnan(rows).any() for rows in float_arrays(case.inputs).values()
        ):
            return {}

        def results_with(number: float) -> dict[str, Array]:
            inputs = map_floats(case.inputs, lambda rows: np.where(np.isnan(rows), number, rows))
            return expectation.evaluate(within_bounds(expectation.operator, replace(case, inputs=inputs)))

        low, high = results_with(-1.3), results_with(0.7)
        return {
            name: np.isnan(values) & (np.abs(high[name] - low[name]) > _UNCHANGED)
            for name, values in expectation.values.items()
        }

    def undefined_sequences(self, expectation: Expectation) -> list[Array]:
        """Kernels rightly differ in how far a NaN or an overflow spreads within its own sequence."""
        case, tensors, backward = expectation.case, expectation.operator.tensors, expectation.backward
        marks, masked, infinite = [], [], {}
        for name, rows in float_arrays(case.inputs).items():
            masks = np.isneginf(rows) & (name in expectation.operator.masked_inputs())
            unusable = ~np.isfinite(rows) & ~masks if backward else np.isnan(rows)
            grouping = Grouping.of(tensors[name].scope, case.inputs[name])
            marks += [grouping.largest(unusable)] if unusable.any() else []
            masked += [grouping.largest(masks)] if masks.any() else []
            if not backward and (others := np.isinf(rows) & ~masks).any():
                infinite[name] = others
        marks += [_with_lost_infinity(expectation, name, places) for name, places in infinite.items()]
        if masked and backward:  # the gradients count wherever the outputs do
            marks += self.undefined_sequences(
                Expectation(expectation.operator, case, expectation.rounding, "forward")
            )
        marks += self._overflowing_unseen(expectation) if backward else []
        marks += _with_overflowing_products(expectation)
        tame = None
        for name, values in expectation.values.items():
            if tensors[name].scope is Scope.SHARED or expectation.peak(name) <= expectation.rounding.largest:
                continue
            beyond = ~(np.abs(values) <= expectation.rounding.largest)
            if np.isinf(values).any():  # such as the maximum of nothing: it is there for mild inputs too
                tame = tame or expectation.evaluate(case.map_floats(lambda rows: np.clip(rows, -1, 1)))
                beyond &= ~(np.isinf(values) & (tame[name] == values))
            marks.append(expectation.groupings[name].largest(beyond))
        return marks

    def _overflowing_unseen(self, expectation: Expectation) -> list[Array]:
        """Backward noise runs skip the sequences without an upstream gradient, so the forward pass is asked."""
        if not len(suspects := _vast_and_unreached(expectation)):
            return []
        forward = Expectation(expectation.operator, expectation.case, expectation.rounding, "forward")
        for runs in noise_rounds(expectation.rounding.epsilon, can_be_biased=True, few=False):
            for noise in runs:
                self._noisy(forward, noise, suspects[:_AT_ONCE])
        return forward.overflowing

    def _needs_extremes(self, expectation: Expectation, sequences: Array) -> bool:
        """Whether these sequences' gradients change if maxima and minima count as constants.

        If not, kernels take them for constants. A gradient through one would take back the errors before it.
        """
        key, case = ("needs extremes", sequences.tobytes()), expectation.case
        if key not in expectation.memo:
            is_whole = len(sequences) == len(_lengths(expectation))
            changes = self._changes_without_extremes(
                case, sequences, expectation.values if is_whole else None
            )

            def exceed(scale: Callable[[str], Array]) -> bool:
                return any((change > _UNCHANGED * scale(name)).any() for name, change in changes.items())

            needs = exceed(
                lambda name: np.maximum(expectation.magnitude(name), expectation.upstream_scale(name))
            )
            # Where large terms cancel, float64's own rounding changes them too. Mild inputs tell which it is.
            if needs and not exceed(expectation.scale.cancelling_terms):
                mild = replace(case, inputs=map_floats(case.inputs, np.arcsinh))
                changes = self._changes_without_extremes(within_bounds(expectation.operator, mild), sequences)
                needs = exceed(expectation.upstream_scale)
            expectation.memo[key] = needs
        return bool(expectation.memo[key])

    def _changes_without_extremes(
        self, case: Case, sequences: Array, whole: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        gradients = partial(self.mathematics.backward, case.grads, case.arguments)
        quiet = StepNoise(np.random.default_rng(0), 0.0, 0.0, 0.0, np.inf, passes_extremes=False)
        without = gradients(quiet, sequences.tolist()).arrays
        whole = whole or gradients(None, sequences.tolist()).arrays
        return {name: np.abs(without[name] - whole[name]) for name in without}

    def _noisy(self, expectation: Expectation, noise: Noise, sequences: Array) -> dict[str, Array]:
        """The results of these sequences with noise, and the expected ones of the others."""
        case, rounding, count = expectation.case, expectation.rounding, len(_lengths(expectation))
        steps = StepNoise(
            noise.random,
            rounding.epsilon,
            rounding.accumulator_epsilon,
            rounding.smallest,
            rounding.largest / _HEADROOM,
            noise.amplitude,
            noise.bias,
            reach=rounding.units * rounding.epsilon,
            crosses_exact_ties=expectation.backward,
            passes_extremes=not expectation.backward or self._needs_extremes(expectation, sequences),
        )
        if expectation.backward:
            noisy = self.mathematics.backward(case.grads, case.arguments, steps, sequences.tolist())
        else:
            noisy = self.mathematics.forward(case.arguments, steps, sequences.tolist())
        skipped, moved = ~np.isin(np.arange(count), sequences), {}
        for name, array in noisy.arrays.items():
            moved[name] = np.where(expectation.marked(name, [skipped]), expectation.values[name], array)
        expectation.overflowing += [np.isin(np.arange(count), noisy.overflowing)] if noisy.overflowing else []
        return moved


@dataclass(frozen=True)
class Untraced(Perturbed):
    """For a definition whose steps cannot be followed: noise on its inputs alone."""

    recurrent = True


def _lengths(expectation: Expectation) -> Array:
    """Without a ragged axis, each entry counts as a sequence of one row."""
    operator, case = expectation.operator, expectation.case
    return np.array(case.lengths) if operator.ragged else np.ones(operator.count_in(case.arguments), int)


def _vast_and_unreached(expectation: Expectation) -> Array:
    """The sequences that have a value whose square overflows, and no upstream gradient."""
    case, tensors = expectation.case, expectation.operator.tensors
    vast, reached = np.zeros((2, len(_lengths(expectation))), bool)
    for name, rows in float_arrays(case.inputs).items():
        beyond = np.isfinite(rows) & (np.abs(rows.astype(np.float64)) > expectation.rounding.largest**0.5)
        if tensors[name].scope is not Scope.SHARED:
            vast |= Grouping.of(tensors[name].scope, case.inputs[name]).largest(beyond) > 0
    for upstream in expectation.upstream_by_group if vast.any() else ():
        reached |= upstream > 0
    return np.flatnonzero(vast & ~reached)


def _with_overflowing_products(expectation: Expectation) -> list[Array]:
    """The sequences in which a product of two inputs' rows leaves the range. Chunked kernels store those."""
    tensors = expectation.operator.tensors
    peaks = [
        Grouping.of(Scope.ROWS, expectation.case.inputs[name]).largest(
            np.where(np.isfinite(rows), np.abs(rows), 0)
        )
        for name, rows in float_arrays(expectation.case.inputs).items()
        if tensors[name].scope is Scope.ROWS and not tensors[name].lod
    ]
    if len(peaks) < 3:  # with fewer, the definition's own order of products is the only one
        return []
    *_, second, first = np.sort(peaks, axis=0)
    return [beyond] if (beyond := 2 * first * second > expectation.rounding.largest).any() else []


def _with_lost_infinity(expectation: Expectation, name: str, places: Array) -> Array:
    """The sequences with an infinity there that a kernel may scale by zero, or add to a mask of -inf.

    No result depends on it, or the results are finite only because of its sign.
    """
    case, value = expectation.case, expectation.case.inputs[name]

    def where_any(test: Callable[[Array], Array], results: dict[str, Array]) -> Array:
        found = [expectation.groupings[output].largest(test(rows)) > 0 for output, rows in results.items()]
        return np.asarray(reduce(np.logical_or, found))

    def gives_nan(replacement: Array | float) -> Array:
        changed = like(value, np.where(places, replacement, rows_of(value)))
        return where_any(np.isnan, expectation.evaluate(case.with_inputs(**{name: changed})))

    is_lost = ~gives_nan(np.nan)
    if not expectation.operator.tensors[name].within:
        is_lost |= gives_nan(-rows_of(value)) & ~where_any(
            lambda rows: ~np.isfinite(rows), expectation.values
        )
    return np.asarray(
        is_lost & (Grouping.of(expectation.operator.tensors[name].scope, value).largest(places) > 0)
    )


def _doubtful(expectation: Expectation, among: Array, above: float) -> Array:
    """The sequences whose error is above that share of its allowance, the worst first."""
    if expectation.shares is None:
        return np.flatnonzero(among)
    worst = np.zeros(len(among))
    for name, share in expectation.shares.items():
        by_group = expectation.groupings[name].largest(share)
        if expectation.operator.tensors[name].scope is Scope.SHARED and by_group > above:
            return np.arange(len(among)) if among.any() else np.flatnonzero(among)  # it needs them all
        worst = np.maximum(worst, by_group)
    order = np.argsort(-worst, kind="stable")
    return order[(among & (worst > above))[order]][:_AT_ONCE]
