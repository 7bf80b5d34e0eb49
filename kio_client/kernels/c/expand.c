/* Decodes compressed matrices on any machine. */
#include "compressed.h"

bool check_compressed(Py_ssize_t encoding, const Py_buffer *data, Py_ssize_t rows, Py_ssize_t cols,
                      Header *header) {
    if (encoding < CM || encoding > CM3 || rows < 0 || cols < 0) return false;
    if ((size_t)data->len < sizeof(Header)) return false;
    *header = *(const Header *)data->buf;
    /* With two NaN operands the result depends on their order, so such headers are left to the twin. */
    if (isnan(header->lo) || isnan(header->span)) return false;
    return header->rows == rows && header->cols == cols &&
           (size_t)data->len == compressed_size(encoding, rows, cols);
}

/* One loop for each segment, so that the compiler can vectorise them. */
static void tabulate(Anchors anchors, float table[256]) {
    for (int code = 0; code <= 64; code++) table[code] = value_of(&anchors, code);
    for (int code = 65; code <= 192; code++) table[code] = value_of(&anchors, code);
    for (int code = 193; code <= 255; code++) table[code] = value_of(&anchors, code);
}

enum { STRIP = 8, FEWEST_ROWS_FOR_A_TABLE = 32 };

static inline void look_up(float tables[][256], size_t width, const uint8_t *restrict codes, size_t rows,
                           size_t cols, any_f32 *restrict out) {
    for (size_t row = 0; row < rows; row++)
        for (size_t k = 0; k < width; k++) out[row * cols + k] = tables[k][codes[k * rows + row]];
}

static void expand_columns(Header header, const uint8_t *body, any_f32 *out) {
    size_t rows = header.rows, cols = header.cols;
    const any_u16 *marks = (const any_u16 *)body;
    const uint8_t *codes = body + 8 * cols;
    if (rows < FEWEST_ROWS_FOR_A_TABLE) {
        for (size_t col = 0; col < cols; col++) {
            Anchors anchors = anchors_of(header, marks + 4 * col);
            for (size_t row = 0; row < rows; row++) out[row * cols + col] = value_of(&anchors, *codes++);
        }
        return;
    }
    for (size_t col = 0; col < cols; col += STRIP) {
        float tables[STRIP][256];
        size_t width = MIN(cols - col, STRIP);
        for (size_t k = 0; k < width; k++) tabulate(anchors_of(header, marks + 4 * (col + k)), tables[k]);
        /* With a constant width, the inner loop is unrolled. */
        if (width == STRIP) look_up(tables, STRIP, codes + col * rows, rows, cols, out + col);
        else look_up(tables, width, codes + col * rows, rows, cols, out + col);
    }
}

static void expand_rows(Encoding encoding, Header header, const uint8_t *restrict body,
                        any_f32 *restrict out) {
    size_t count = (size_t)header.rows * header.cols;
    float lo = header.lo, step = header.span * (encoding == CM2 ? 1.0 / 65535 : 1.0 / 255);
    if (encoding == CM2)
        for (size_t i = 0; i < count; i++) out[i] = lo + ((const any_u16 *)body)[i] * step;
    else
        for (size_t i = 0; i < count; i++) out[i] = lo + body[i] * step;
}

AVX2 static void expand_rows_avx2(Encoding encoding, Header header, const uint8_t *body, any_f32 *out) {
    expand_rows(encoding, header, body, out);
}

void expand(Encoding encoding, Header header, const uint8_t *body, any_f32 *out) {
    if (encoding != CM) (avx2 ? expand_rows_avx2 : expand_rows)(encoding, header, body, out);
    else if (avx512 && expand_columns_avx512(header, body, out)) return;
    else if (!avx2 || !expand_columns_avx2(header, body, out)) expand_columns(header, body, out);
}

PyObject *kio_expand(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_ssize_t encoding, rows, cols;
    Py_buffer data, out;
    if (!PyArg_ParseTuple(args, "ny*w*(nn)", &encoding, &data, &out, &rows, &cols)) return NULL;
    Header header;
    bool taken = check_compressed(encoding, &data, rows, cols, &header) &&
                 (size_t)out.len == sizeof(float) * rows * cols;
    if (taken) {
        PyThreadState *state = release_gil(out.len);
        expand(encoding, header, (const uint8_t *)data.buf + sizeof(Header), out.buf);
        acquire_gil(state);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return PyBool_FromLong(taken);
}
