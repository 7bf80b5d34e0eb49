import numpy as np
import pytest

from kio_client.kernels import interpolate_rows


def interpolated(matrix, positions):
    interpolate_rows(matrix := matrix.copy(order="K"), positions)
    return matrix


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (2, 0), (3, 7), (300, 80)])
def test_the_c_gives_the_bits_of_its_twin(twin, shape):
    random = np.random.default_rng(0)
    matrix, positions = (
        random.normal(size=shape).astype(np.float32),
        random.uniform(-3, shape[0] + 3, shape[0]),
    )
    assert interpolated(matrix, positions).tobytes() == twin(interpolated, matrix, positions).tobytes()


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("f8", "C")])
def test_known_values(implementation, dtype, order):
    matrix = np.array([[0, 5], [0, 5], [32, 5], [0, 5], [64, 5]], dtype, order=order)
    result = interpolated(matrix, np.array([-9, 0.5, 1.5, 2, 9]))
    assert result.tolist() == [[0, 5], [-3, 5], [19, 5], [32, 5], [64, 5]]
