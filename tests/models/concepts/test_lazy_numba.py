import numba
import numpy as np
import pytest

from capmill.models.concepts.lazy_numba import compiling_on_first_use


def test_a_signature_is_compiled_when_it_is_needed_and_still_holds():
    stock = numba.njit
    with compiling_on_first_use():
        third = numba.njit("f4(f4)")(lambda x: x / 3)
        twice = numba.njit(["i4(i4)", "f8(f8)"], nogil=True)(lambda x: 2 * x)
        outer = numba.njit(lambda x: twice(x) + 1)
    assert numba.njit is stock and not third.signatures + twice.signatures
    assert third(1) == float(np.float32(1 / 3)) != 1 / 3
    assert outer(1.5) == 4 and len(twice.signatures) == 2
    with pytest.raises(TypeError, match="No matching definition"):
        third(np.zeros(2))
