"""A function that only calls the `_vjp` is not judged a second time. Any other is."""

from functools import wraps
from types import SimpleNamespace

import pytest

from lodcheck.backends import numpy_backend
from lodcheck.backends.derived import forward_of
from lodcheck.backends.interface import Backend
from lodcheck.conformance import run
from lodcheck.reference import SIGNATURES

OWN = {name: getattr(numpy_backend, name) for name in ("tanh", "tanh_grad", "tanh_vjp")}


def routes(backend):
    return Backend(backend).kernel(SIGNATURES["tanh"]).routes


def doubling(name):
    @wraps(OWN[name])
    def wrong(*arguments):
        result = OWN[name](*arguments)
        if name == "tanh_vjp":
            return 2 * result[0], result[1]
        return {"x": 2 * result["x"]} if name == "tanh_grad" else 2 * result

    return wrong


def test_derived_functions_are_no_routes_of_their_own():
    assert routes(numpy_backend) == ("vjp",)


@pytest.mark.parametrize("name", OWN)
def test_a_wrapper_around_one_of_them_is_judged(name):
    backend = SimpleNamespace(**OWN | {name: doubling(name)})
    outcome = run(backend, ops="tanh", dtypes="float32", profile="quick", cases_dir=None)
    assert outcome.exit_status == 1


def test_a_subclass_that_replaces_the_vjp_has_two_routes():
    class Base:
        def tanh_vjp(self, x):
            return OWN["tanh_vjp"](x)

        tanh = forward_of(tanh_vjp)

    class Other(Base):
        def tanh_vjp(self, x):
            return OWN["tanh_vjp"](x)

    assert (routes(Base()), routes(Other())) == (("vjp",), ("forward", "vjp"))
