"""Numba compiles a function that has a signature as it is defined. UMAP defines dozens that we never call."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from inspect import isfunction
from typing import Any

import numba


@contextmanager
def compiling_on_first_use() -> Iterator[None]:
    """Functions that are defined meanwhile compile the same signatures, but only once something needs them."""
    stock = numba.njit

    def njit(signatures: Any = None, *others: Any, **options: Any) -> Any:
        if signatures is None or isfunction(signatures):
            return stock(signatures, *others, **options)
        wanted = signatures if isinstance(signatures, list) else [signatures]
        return lambda function: _deferred(stock(None, *others, **options)(function), wanted)

    numba.njit = njit
    try:
        yield
    finally:
        numba.njit = stock


def _deferred(dispatcher: Any, signatures: list[Any]) -> Any:
    if not isfunction(dispatcher):  # as it is under NUMBA_DISABLE_JIT
        dispatcher.compile = partial(_compile, dispatcher, signatures)
    return dispatcher


def _compile(dispatcher: Any, signatures: list[Any], _: Any) -> Any:
    """Numba asks for the types of a first call, and calls what it is given."""
    del dispatcher.compile
    for signature in signatures:
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher
