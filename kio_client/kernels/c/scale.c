/* Scales and shifts the columns of a matrix. scaling.py has the twin. */
#include "kernels.h"

static void scale_columns(const any_f32 *matrix, size_t rows, size_t cols, const any_f32 *restrict scales,
                          const any_f32 *restrict shifts, any_f32 *out) {
    for (size_t row = 0; row < rows; row++, matrix += cols, out += cols)
#pragma GCC ivdep
        for (size_t k = 0; k < cols; k++) out[k] = matrix[k] * scales[k] - shifts[k];
}

AVX2 static void scale_columns_avx2(const any_f32 *matrix, size_t rows, size_t cols, const any_f32 *scales,
                                    const any_f32 *shifts, any_f32 *out) {
    scale_columns(matrix, rows, cols, scales, shifts, out);
}

PyObject *kio_scale_columns(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer matrix, scales, shifts, out;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &matrix, &scales, &shifts, &out)) return NULL;
    size_t cols = scales.len / sizeof(float);
    bool taken = cols && shifts.len == scales.len && out.len == matrix.len;
    if (taken) {
        /* This is quick for its size, so only a large matrix is worth the release of the GIL. */
        PyThreadState *state = release_gil(out.len / 16);
        (avx2 ? scale_columns_avx2 : scale_columns)(matrix.buf, out.len / sizeof(float) / cols, cols,
                                                    scales.buf, shifts.buf, out.buf);
        acquire_gil(state);
    }
    PyBuffer_Release(&matrix);
    PyBuffer_Release(&scales);
    PyBuffer_Release(&shifts);
    PyBuffer_Release(&out);
    return PyBool_FromLong(taken);
}
