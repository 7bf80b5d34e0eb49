/* Cubic interpolation between the rows of a matrix. interpolation.py has the twin. */
#include "kernels.h"

/* The weights of a row at distance d, which is up to 1 for a near row and from 1 to 2 for a far one. */
static inline float near_weight(float d) { return (1.25f * d - 2.25f) * d * d + 1; }
static inline float far_weight(float d) { return ((-0.75f * d + 3.75f) * d - 6) * d + 3; }

static void interpolate(const any_f32 *restrict matrix, size_t rows, size_t cols, const any_f64 *positions,
                        any_f32 *restrict out) {
    for (size_t row = 0; row < rows; row++, out += cols) {
        double position = positions[row] > 0 ? MIN(positions[row], rows - 1) : 0;
        size_t before = position;
        float t = position - before;
        float wa = far_weight(1 + t), wb = near_weight(t), wc = near_weight(1 - t), wd = far_weight(2 - t);
        const any_f32 *a = matrix + (MAX(before, 1) - 1) * cols, *b = matrix + before * cols,
                      *c = matrix + MIN(before + 1, rows - 1) * cols,
                      *d = matrix + MIN(before + 2, rows - 1) * cols;
        for (size_t k = 0; k < cols; k++) out[k] = wa * a[k] + wb * b[k] + wc * c[k] + wd * d[k];
    }
}

PyObject *kio_interpolate_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer matrix, positions, out;
    if (!PyArg_ParseTuple(args, "y*y*w*", &matrix, &positions, &out)) return NULL;
    size_t rows = positions.len / sizeof(double);
    bool taken = rows && out.len == matrix.len && out.len % (rows * sizeof(float)) == 0;
    if (taken) {
        PyThreadState *state = release_gil(out.len);
        interpolate(matrix.buf, rows, out.len / sizeof(float) / rows, positions.buf, out.buf);
        acquire_gil(state);
    }
    PyBuffer_Release(&matrix);
    PyBuffer_Release(&positions);
    PyBuffer_Release(&out);
    return PyBool_FromLong(taken);
}
