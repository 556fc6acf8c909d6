"""Runs real Triton kernels on a CPU, by adapting Triton's own interpreter. Triton is imported only on the call."""

import ast
import importlib.metadata
import inspect
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from typing import Any

import numpy as np
import torch

from lodcheck.backends.errors import BackendError, BackendUnavailable, OutOfBounds, message_of

KNOWN_TRITONS = ("3.9",)  # this file replaces private parts, which change between releases
_NO_BFLOAT16 = "Triton's interpreter has no bfloat16 arithmetic; use float16 or float32 on a CPU"
_NEAR = 1 << 20  # bytes beside a tensor, which a GPU lets a kernel read
_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "rint")
    },
    "pow": np.power,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "rsqrt": lambda values: 1 / np.sqrt(values),
}


class Interpreter:
    """Every autotuner takes its configuration of the number `configuration`, going round if it has fewer."""

    def __init__(self) -> None:
        self.configuration = 0
        self.chosen: dict[str, dict[str, Any]] = {}  # by kernel: the constants of its latest configuration
        self._most = 1

    def configurations(self) -> Iterator[int]:
        """Takes each in turn, as far as the kernels that the loop's body launches have any."""
        before, self.configuration, self._most = self.configuration, 0, 1
        try:
            while self.configuration < self._most:
                self.chosen = {}
                yield self.configuration
                self.configuration += 1
        finally:
            self.configuration = before

    def _tuned(self, run: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Warps and stages mean nothing here, so configurations that differ only in those count as one."""
        tuner.nargs, every = dict(zip(tuner.arg_names, args, strict=False)), tuner.configs
        allowed = tuner.prune_configs(kwargs) if len(every) > 1 else every
        distinct = list({repr(each.kwargs): each for each in allowed}.values())
        self._most, own = max(self._most, len(distinct)), distinct[self.configuration % len(distinct)]
        self.chosen[tuner.base_fn.__name__], tuner.configs = own.kwargs, [own]
        try:
            return run(tuner, *args, **kwargs)
        finally:
            tuner.configs = every


def interpret_triton(configuration: int = 0) -> Interpreter:
    """Makes Triton kernels run on CPU tensors. Call it before Triton, or a library that uses it, is imported.

    A write outside a launch's tensors raises `OutOfBounds`, and so does a read far from them; a near one gives NaN.
    What the interpreter cannot do raises `NotImplementedError`: bfloat16, inline assembly, and most of libdevice.
    Programs run one after another and products are exact, so races and TF32 do not show.
    """
    interpreter = _installed()
    interpreter.configuration = configuration
    return interpreter


@cache
def _installed() -> Interpreter:
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise BackendUnavailable("Triton is not installed; run pip install triton") from None
    if ".".join(version.split(".")[:2]) not in KNOWN_TRITONS:
        raise BackendUnavailable(
            f"interpret_triton knows Triton {', '.join(KNOWN_TRITONS)}, and this is {version}"
        )
    if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
        raise BackendError(
            "call interpret_triton() before Triton is imported, which compiled kernels need otherwise"
        )
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.language.extra import libdevice
    from triton.runtime import autotuner, interpreter

    own, launches = Interpreter(), _Launches()
    _replace(autotuner.Autotuner, "__init__", _with_known_keys)
    _replace(autotuner.Autotuner, "run", own._tuned)
    _replace(interpreter.GridExecutor, "__call__", launches.launch)
    _replace(interpreter, "_patch_lang", launches.patch_once)
    _replace(interpreter, "_implicit_cvt", _with_floats_as_scalars)
    interpreter.ASTTransformer.visit_For = _with_scalar_counter
    setattr(interpreter, _counting.__name__, _counting)  # a kernel sees that module's names
    builder = interpreter.InterpreterBuilder
    _replace(builder, "create_masked_load", launches.load)
    _replace(builder, "create_masked_store", launches.store)
    _replace(builder, "create_int_to_ptr", launches.make_pointer)
    _replace(builder, "get_bf16_ty", partial(_refuse, _NO_BFLOAT16))
    # These checks take half of the time, and assert nothing outside Triton's debug mode.
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)
    for name, _ in inspect.getmembers(libdevice, inspect.isfunction):
        _replace(libdevice, name, partial(_libdevice, name))
    # Libraries select their tensor's device before a launch.
    _replace(torch.cuda.device, "__init__", _on_no_device)
    vars(torch.cpu).setdefault("device", torch.cuda.device)
    return own


def _replace(owner: Any, name: str, new: Callable[..., Any]) -> None:
    """`new` gets the original first."""
    original = getattr(owner, name)

    @wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return new(original, *args, **kwargs)

    setattr(owner, name, replacement)


def _refuse(reason: str, *_: Any) -> None:
    raise NotImplementedError(reason)


def _on_no_device(original: Callable[..., None], context: Any, device: Any) -> None:
    is_host = device is None or (not isinstance(device, int) and torch.device(device).type == "cpu")
    original(context, -1 if is_host or not torch.cuda.device_count() else device)


def _with_known_keys(
    original: Callable[..., None],
    tuner: Any,
    fn: Any,
    arg_names: Any,
    configs: Any,
    key: Any,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Earlier Tritons let an autotuner name keys that are no arguments, and libraries do."""
    original(tuner, fn, arg_names, configs, [name for name in key if name in arg_names], *args, **kwargs)


def _with_floats_as_scalars(original: Callable[..., Any], argument: Any) -> Any:
    """A compiled kernel gets a float as a float32 scalar, which has methods such as `to`."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    if not isinstance(argument, float):
        return original(argument)
    return tl.tensor(TensorHandle(np.array([argument], np.float32), tl.float32), tl.float32)


def _with_scalar_counter(transformer: Any, loop: ast.For) -> ast.For:
    transformer.generic_visit(loop)
    if isinstance(call := loop.iter, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "range":
        call.func, call.keywords = ast.copy_location(ast.Name(_counting.__name__, ast.Load()), call.func), []
    return loop


def _counting(*bounds: Any) -> Iterator[Any]:
    """A compiled loop counts with a scalar of its bounds' type, unless it is a `static_range`."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    is_wide = any(isinstance(each, tl.tensor) and each.dtype.primitive_bitwidth == 64 for each in bounds)
    dtype, host_dtype = (tl.int64, np.int64) if is_wide else (tl.int32, np.int32)
    for number in range(*bounds):
        yield tl.tensor(TensorHandle(np.array([number], host_dtype), dtype), dtype)


def _libdevice(name: str, _: Any, *operands: Any, **__: Any) -> Any:
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    if (
        function := _LIBDEVICE.get(name.removeprefix("fast_").removesuffix("f") if "fast_" in name else name)
    ) is None:
        raise NotImplementedError(f"Triton's interpreter lacks libdevice.{name}")
    first, *others = (tl.to_tensor(each) for each in operands)
    for other in others:
        first, _ = tl.broadcast(first, other)
    values = function(*(each.handle.data.astype(np.float64) for each in (first, *others)))
    return tl.tensor(TensorHandle(values.astype(first.handle.data.dtype), first.dtype.scalar), first.type)


class _Launches:
    """The interpreter follows raw pointers, so a stray one would corrupt this process."""

    def __init__(self) -> None:
        self._spans: list[tuple[int, int]] | None = None  # of the running launch's tensors, in bytes
        self._patched: set[frozenset[int]] = set()

    def launch(self, original: Callable[..., Any], executor: Any, *args: Any, **kwargs: Any) -> Any:
        from triton.runtime.errors import InterpreterError

        tensors = list(_tensors_in((*args, *kwargs.values())))
        if any(each.dtype == torch.bfloat16 for each in tensors):
            raise NotImplementedError(_NO_BFLOAT16)
        storages = [each.untyped_storage() for each in tensors]
        on_host = all(each.device.type == "cpu" for each in tensors)
        self._spans = (
            [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages] if on_host else None
        )
        self._patched.clear()
        try:
            with np.errstate(all="ignore"):
                return original(executor, *args, **kwargs)
        except InterpreterError as error:
            cause: BaseException = error
            while isinstance(cause, InterpreterError) and cause.__cause__:
                cause = cause.__cause__
            line = _kernel_line(error, cause)
            if isinstance(cause, NotImplementedError | OutOfBounds):
                raise type(cause)(f"{message_of(cause)}, {line}") from error
            raise InterpreterError(f"{type(cause).__name__}: {message_of(cause)}, {line}") from error
        finally:
            self._spans = None
            self._patched.clear()

    def patch_once(self, original: Callable[..., Any], function: Any) -> Any:
        """Triton patches its whole language again at each call within a kernel, which takes most of the time."""
        import triton.language as tl

        seen = frozenset(id(each) for each in function.__globals__.values() if each is tl or each is tl.core)
        if seen in self._patched:
            return None
        self._patched.add(seen)
        return original(function)

    def make_pointer(self, original: Callable[..., Any], *args: Any) -> Any:
        self._spans = None  # it may lead to a tensor that is no argument
        return original(*args)

    def load(self, original: Callable[..., Any], builder: Any, pointers: Any, mask: Any, *args: Any) -> Any:
        used = np.broadcast_to(mask.data.astype(bool), pointers.data.shape)
        if (stray := self._stray(pointers.data, used, 0)) is None:
            return original(builder, pointers, type(mask)(used.copy(), mask.dtype), *args)
        if self._stray(pointers.data, used, _NEAR) is not None:
            raise OutOfBounds("a load is far outside the launch's tensors")
        loaded = original(builder, pointers, type(mask)(used & ~stray, mask.dtype), *args)
        loaded.data[stray] = np.nan if loaded.data.dtype.kind == "f" else 0
        return loaded

    def store(
        self, original: Callable[..., Any], builder: Any, pointers: Any, value: Any, mask: Any, *args: Any
    ) -> Any:
        used = np.broadcast_to(mask.data.astype(bool), pointers.data.shape)
        if self._stray(pointers.data, used, 0) is not None:
            raise OutOfBounds("a store is outside the launch's tensors")
        return original(builder, pointers, value, type(mask)(used.copy(), mask.dtype), *args)

    def _stray(self, addresses: Any, used: Any, slack: int) -> Any:
        """Which of the used addresses lie in no tensor; None if all do."""
        if self._spans is None or not (wanted := addresses[used]).size:
            return None
        low, high = int(wanted.min()), int(wanted.max())
        if any(start - slack <= low and high < end + slack for start, end in self._spans):
            return None
        stray = used.copy()
        for start, end in self._spans:
            stray &= (addresses < max(start - slack, 0)) | (addresses >= end + slack)
        return stray if stray.any() else None


def _tensors_in(values: Any) -> Iterator[Any]:
    """A descriptor and a reinterpreted tensor hold theirs as `base`."""
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors_in(value)
        elif torch.is_tensor(own := value if torch.is_tensor(value) else getattr(value, "base", None)):
            yield own


def _kernel_line(error: BaseException, cause: BaseException) -> str:
    """The innermost that is not Triton's own."""
    foreign = (os.path.dirname(sys.modules["triton"].__file__ or ""), os.path.dirname(np.__file__))
    frames, link = list[traceback.FrameSummary](), error
    while link is not cause and link.__cause__:
        link = link.__cause__
        frames += traceback.extract_tb(link.__traceback__)
    own = [
        each for each in frames if not each.filename.startswith((*(f + os.sep for f in foreign), __file__))
    ]
    return (
        f"in {own[-1].name} ({own[-1].filename}, line {own[-1].lineno}): {own[-1].line}"
        if own
        else "in Triton"
    )
