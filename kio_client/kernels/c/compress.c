/* Encodes compressed matrices. The loops have no branches, so that the compiler vectorises them. */
#include "compressed.h"

enum { STRIP = 16, BLOCK_ROWS = 64, LANES = 16 };

/* Maps the bits of floats to ints of the same order, and back. NaNs land beyond the infinities. */
static inline int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & INT32_MAX); }

static inline float unordered(int32_t rank) {
    return (union {
               int32_t bits;
               float value;
           }){ordered(rank)}
        .value;
}

/* Sets lo and span from the data, unless they are given. False if a value or the span is not finite. */
static bool measure(const any_f32 *values, size_t count, bool given, Header *header) {
    int32_t least = INT32_MAX, most = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        int32_t rank = ordered(((const any_i32 *)values)[i]);
        least = MIN(least, rank);
        most = MAX(most, rank);
    }
    float lo = unordered(least), hi = unordered(most);
    if (!isfinite(lo) || !isfinite(hi)) return false;
    if (given) return true;
    if (lo == 0) {
        /* Of 0 and -0, Kaldi keeps the first. */
        size_t first = 0;
        while (first < count - 1 && values[first] != 0) first++;
        lo = values[first];
    }
    if (lo == hi) hi = lo + (1 + fabs(lo));
    header->lo = lo;
    header->span = hi - lo;
    return isfinite(header->span);
}

static inline int quantize(Header header, float value, int top) {
    float share = (value - header.lo) / header.span;
    share = MAX(share, 0);
    share = MIN(share, 1);
    return share * top + 0.499;
}

/* The levels of two ranks, found a bit at a time by counting what lies below. The work is the same for any
 * order of the data. `count` is a multiple of LANES, and the levels are less 32768, as x86 compares signed.
 */
static void select_levels(const int16_t *levels, size_t count, const size_t ranks[2], int found[2]) {
    found[0] = found[1] = 0;
    for (int bit = 1 << 15; bit; bit >>= 1) {
        int16_t first = (found[0] | bit) - 32768, second = (found[1] | bit) - 32768;
        size_t below[2] = {0, 0};
        for (size_t start = 0; start < count; start += 1 << 15) {
            size_t size = MIN(count - start, 1 << 15) / LANES * LANES;
            uint16_t below_first = 0, below_second = 0;
            for (size_t i = 0; i < size; i++) {
                below_first += levels[start + i] < first;
                below_second += levels[start + i] < second;
            }
            below[0] += below_first;
            below[1] += below_second;
        }
        for (int k = 0; k < 2; k++) found[k] |= below[k] <= ranks[k] ? bit : 0;
    }
}

/* Quantizing keeps the order, so the quartiles can be picked among 16-bit levels rather than floats. */
static void mark_column(Header header, const float *restrict column, int16_t *restrict levels,
                        any_u16 *marks) {
    size_t rows = header.rows, padded = (rows + LANES - 1) / LANES * LANES;
    int16_t least = INT16_MAX, most = INT16_MIN;
    for (size_t row = 0; row < rows; row++) {
        int16_t level = levels[row] = quantize(header, column[row], 65535) - 32768;
        least = MIN(least, level);
        most = MAX(most, level);
    }
    for (size_t row = rows; row < padded; row++) levels[row] = INT16_MAX;
    int picks[4] = {least + 32768, 0, 0, most + 32768};
    size_t ranks[2] = {rows < 5 ? 1 : rows / 4, rows < 5 ? 2 : rows / 4 * 3};
    select_levels(levels, padded, ranks, picks + 1);
    for (size_t k = 0; k < 4; k++) {
        int floor = k ? marks[k - 1] + 1 : 0;
        marks[k] = MIN(k < rows ? MAX(picks[k], floor) : floor, 65532 + (int)k);
    }
}

static void code_column(Anchors anchors, const float *restrict column, size_t rows, uint8_t *restrict codes) {
    float p0 = anchors.at[0], p1 = anchors.at[1], p2 = anchors.at[2], p3 = anchors.at[3];
    for (size_t row = 0; row < rows; row++) {
        float value = column[row];
        float start = value < p2 ? p1 : p2, stop = value < p2 ? p2 : p3;
        float base = value < p2 ? 64 : 192, steps = value < p2 ? 128 : 63;
        start = value < p1 ? p0 : start, stop = value < p1 ? p1 : stop;
        base = value < p1 ? 0 : base, steps = value < p1 ? 64 : steps;
        float step = (value - start) / (stop - start) * steps;
        /* Equal anchors give inf or NaN, which x86 converts to the least int, and Kaldi then clamps to 0. */
        step = step < 0x1p31f ? step : 0;
        step = MAX(step, 0);
        step = MIN(step, steps);
        codes[row] = (int)base + (int)(step + 0.5);
    }
}

static bool compress_columns(Header header, const any_f32 *restrict values, uint8_t *body) {
    size_t rows = header.rows, cols = header.cols;
    float *restrict strip = malloc(rows * MIN(cols, STRIP) * sizeof(float));
    int16_t *levels = malloc((rows + LANES) * sizeof(int16_t));
    bool allocated = strip && levels;
    for (size_t left = 0; allocated && left < cols; left += STRIP) {
        size_t width = MIN(cols - left, STRIP);
        for (size_t top = 0; top < rows; top += BLOCK_ROWS)
            for (size_t k = 0; k < width; k++)
                for (size_t row = top; row < MIN(top + BLOCK_ROWS, rows); row++)
                    strip[k * rows + row] = values[row * cols + left + k];
        for (size_t k = 0; k < width; k++) {
            any_u16 *marks = (any_u16 *)body + 4 * (left + k);
            mark_column(header, strip + k * rows, levels, marks);
            code_column(anchors_of(header, marks), strip + k * rows, rows,
                        body + 8 * cols + (left + k) * rows);
        }
    }
    free(strip);
    free(levels);
    return allocated;
}

static bool compress(Encoding encoding, Header header, bool given, const any_f32 *restrict values,
                     uint8_t *restrict data) {
    size_t count = (size_t)header.rows * header.cols;
    if (!measure(values, count, given, &header)) return false;
    *(Header *)data = header;
    uint8_t *body = data + sizeof(Header);
    if (encoding == CM) return compress_columns(header, values, body);
    if (encoding == CM2)
        for (size_t i = 0; i < count; i++) ((any_u16 *)body)[i] = quantize(header, values[i], 65535);
    else
        for (size_t i = 0; i < count; i++) body[i] = quantize(header, values[i], 255);
    return true;
}

AVX2 static bool compress_avx2(Encoding encoding, Header header, bool given, const any_f32 *values,
                               uint8_t *data) {
    return compress(encoding, header, given, values, data);
}

static PyObject *compressed(int encoding, Header header, bool given, const Py_buffer *matrix) {
    if (encoding < CM || encoding > CM3 || header.rows <= 0 || header.cols <= 0) Py_RETURN_NONE;
    if ((size_t)matrix->len != sizeof(float) * header.rows * header.cols) Py_RETURN_NONE;
    PyObject *data = PyBytes_FromStringAndSize(NULL, compressed_size(encoding, header.rows, header.cols));
    if (!data) return NULL;
    uint8_t *bytes = (uint8_t *)PyBytes_AsString(data);
    PyThreadState *state = release_gil(matrix->len);
    bool done = (avx2 ? compress_avx2 : compress)(encoding, header, given, matrix->buf, bytes);
    acquire_gil(state);
    if (done) return data;
    Py_DECREF(data);
    Py_RETURN_NONE;
}

PyObject *kio_compress(PyObject *Py_UNUSED(module), PyObject *args) {
    int encoding, rows, cols;
    float lo = 0, span = 0;
    Py_buffer matrix;
    if (!PyArg_ParseTuple(args, "iy*(ii)|ff", &encoding, &matrix, &rows, &cols, &lo, &span)) return NULL;
    PyObject *data = compressed(encoding, (Header){lo, span, rows, cols}, span != 0, &matrix);
    PyBuffer_Release(&matrix);
    return data;
}
