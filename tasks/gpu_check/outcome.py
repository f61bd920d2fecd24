"""What a check finds, and the comparison that most of them make."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

# Returns what it measured, in a few words, or raises.
Check = Callable[[], str]


class MismatchError(Exception):
    pass


def compare(what: str, found: ArrayLike, expected: ArrayLike, tolerance: float) -> str:
    """The length of the difference may be `tolerance` of the expected values' length."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape:
        raise MismatchError(f"the {what} have the shape {found.shape}, and not {expected.shape}")
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= tolerance:
        raise MismatchError(f"the {what} are off by {error:.1e}, and the limit is {tolerance:.0e}")
    return f"{what} off by {error:.0e}"
