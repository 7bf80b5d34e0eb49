/* Reads numbers from text. */
#include "decimal.h"

#include <stdio.h>

/* Each reader takes the bytes from `at` to `end`, and returns where its number stops, or NULL if it has none.
 */
typedef const uint8_t *Text;

static Text read_sign(Text at, Text end, bool *negative) {
    *negative = at < end && *at == '-';
    return at + (at < end && (*at == '-' || *at == '+'));
}

/* A huge value is clamped, so that it cannot overflow but is still out of range. */
static Text read_integer(Text at, Text end, int64_t *value) {
    bool negative;
    Text start = at = read_sign(at, end, &negative);
    int64_t size = 0;
    for (; at < end && is_digit(*at); at++) size = MIN(10 * size + (*at - '0'), 1ll << 56);
    *value = negative ? -size : size;
    return at > start ? at : NULL;
}

static Text read_name(Text at, Text end, const char *name) {
    for (; *name; name++, at++)
        if (at == end || (*at | 0x20) != *name) return NULL;
    return at;
}

static Text read_non_finite(Text at, Text end, double *value) {
    Text stop = read_name(at, end, "nan");
    *value = stop ? NAN : INFINITY;
    if (!stop) stop = read_name(at, end, "infinity");
    return stop ? stop : read_name(at, end, "inf");
}

/* The digits wrap around if there are too many. */
static inline Text read_digits(Text at, Text end, uint64_t *digits) {
    uint64_t sum = *digits;
    for (; at < end && is_digit(*at); at++) sum = 10 * sum + (*at - '0');
    *digits = sum;
    return at;
}

/* No tie between two doubles has more than 768 digits, so of those beyond it matters only whether all are 0.
 */
static double long_to_binary(Text at, Text stop, int64_t exponent, bool single) {
    enum { KEPT = 768 };
    char text[KEPT + 32];
    size_t size = 0;
    bool inexact = false;
    for (; at < stop; at++) {
        if (*at == '.' || (*at == '0' && size == 0)) continue;
        if (size < KEPT) text[size++] = *at;
        else exponent++, inexact |= *at != '0';
    }
    snprintf(text + size, sizeof text - size, "%de%lld", inexact, (long long)exponent - 1);
    return text_to_binary(text, single);
}

static Text read_magnitude(Text at, Text end, bool single, double *value) {
    uint64_t digits = 0;
    Text start = at, point = at = read_digits(at, end, &digits);
    int64_t decimals = 0, exponent = 0;
    if (at < end && *at == '.') {
        at = read_digits(at + 1, end, &digits);
        decimals = at - point - 1;
    }
    int64_t count = point - start + decimals;
    if (count == 0) return read_non_finite(start, end, value);
    Text stop = at;
    if (at < end && (*at | 0x20) == 'e') at = read_integer(at + 1, end, &exponent);
    exponent -= decimals;
    if (count > MOST_DIGITS)
        for (Text zero = start; zero < stop && (*zero == '0' || *zero == '.'); zero++) count -= *zero == '0';
    if (count <= MOST_DIGITS && llabs(exponent) < 1000)
        *value = to_binary((Decimal){digits, exponent}, single);
    else *value = long_to_binary(start, stop, exponent, single);
    return isinf(*value) ? NULL : at;
}

Text read_number(Text at, Text end, Encoding encoding, Number *number) {
    if (encoding == INT32) {
        int64_t value;
        at = read_integer(at, end, &value);
        number->int32 = value;
        return value < INT32_MIN || value > INT32_MAX ? NULL : at;
    }
    bool negative;
    double value;
    at = read_magnitude(read_sign(at, end, &negative), end, encoding == FLOAT32, &value);
    value = copysign(value, 0.5 - negative);
    if (encoding == FLOAT32) number->float32 = value;
    else number->float64 = value;
    return at;
}

static inline bool ends_row(uint8_t c) { return c == '\n' || c == '\r' || c == ';'; }

__attribute__((flatten)) static bool read_rows(Text at, Text end, Encoding encoding, GrowingBytes *values,
                                               GrowingBytes *counts) {
    for (int64_t count = 0;;) {
        if (at == end || ends_row(*at)) {
            if (count) GROWING_PUT(counts, int64_t, count);
            if (at == end) return true;
            count = 0;
            at++;
        } else if (is_space(*at)) {
            at++;
        } else {
            Number number;
            at = read_number(at, end, encoding, &number);
            if (!at || (at < end && !is_space(*at) && !ends_row(*at))) return false;
            if (encoding == FLOAT64) GROWING_PUT(values, double, number.float64);
            else GROWING_PUT(values, int32_t, number.int32);
            count++;
        }
    }
}

PyObject *kio_parse_numbers(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer text;
    int encoding;
    if (!PyArg_ParseTuple(args, "y*i", &text, &encoding)) return NULL;
    GrowingBytes values = {0}, counts = {0};
    PyThreadState *state = release_gil(text.len);
    bool taken = read_rows(text.buf, (Text)text.buf + text.len, encoding, &values, &counts);
    acquire_gil(state);
    PyBuffer_Release(&text);
    if (taken)
        return Py_BuildValue("NN", growing_close(&values, PyByteArray_FromStringAndSize),
                             growing_close(&counts, PyByteArray_FromStringAndSize));
    free(values.bytes);
    free(counts.bytes);
    Py_RETURN_NONE;
}
