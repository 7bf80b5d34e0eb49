import numpy as np
import pytest

from kio_client.kernels import scale_columns


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("f8", "C")])
@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (1, 1), (3, 7), (4000, 83)])
def test_each_step_is_rounded_as_numpy_rounds_it(implementation, shape, dtype, order, in_place):
    random = np.random.default_rng(0)
    matrix = random.normal(size=shape).astype(dtype, order=order)
    scales, shifts = random.normal(size=(2, shape[1]))
    expected = matrix * scales.astype(dtype) - shifts.astype(dtype)
    out = matrix if in_place else np.empty_like(matrix)
    scale_columns(matrix, scales, shifts, out)
    np.testing.assert_array_equal(out, expected, strict=True)


def test_another_width_is_refused(implementation):
    matrix = np.ones((2, 4), np.float32)
    with pytest.raises(ValueError, match="broadcast"):
        scale_columns(matrix, np.ones(2), np.ones(2), matrix)
