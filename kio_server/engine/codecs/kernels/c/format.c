/* Writes numbers as text. Each writer returns where its text stops. */
#include "decimal.h"

enum { KALDI_PRECISION = 7, LONGEST_NUMBER = 32 };

/* Exactly `count` digits, with zeros in front as needed. */
static char *write_digits(char *at, uint64_t digits, int count) {
    for (int i = count - 1; i >= 0; i--, digits /= 10) at[i] = '0' + digits % 10;
    return at + count;
}

static char *write_whole(char *at, uint64_t whole, int fewest_digits) {
    int count = fewest_digits;
    while (whole >= power_of_ten(count)) count++;
    return write_digits(at, whole, count);
}

/* The last `decimals` of `count` digits follow the point, except for zeros at the end. */
static char *write_fixed(char *at, uint64_t digits, int count, int decimals) {
    for (; decimals > 0 && digits % 10 == 0; digits /= 10) decimals--, count--;
    if (decimals == 0) return write_digits(at, digits, count);
    int whole = MAX(count - decimals, 1);
    char *stop = write_digits(at + 1, digits, whole + decimals);
    for (int i = 0; i < whole; i++) at[i] = at[i + 1];
    at[whole] = '.';
    return stop;
}

/* As printf's %g does. */
static char *write_decimal(char *at, Decimal decimal, int precision) {
    int magnitude = decimal.exponent + precision - 1;
    if (magnitude >= -4 && magnitude < precision)
        return write_fixed(at, decimal.digits, precision, -decimal.exponent);
    at = write_fixed(at, decimal.digits, precision, precision - 1);
    *at++ = 'e';
    *at++ = magnitude < 0 ? '-' : '+';
    return write_whole(at, abs(magnitude), 2);
}

static char *write_real(char *at, double value, bool single) {
    *at = '-';
    at += signbit(value) != 0;
    value = fabs(value);
    if (value == 0) return write_digits(at, 0, 1);
    if (!isfinite(value)) return (char *)memcpy(at, isnan(value) ? "nan" : "inf", 3) + 3;
    int enough = single ? FLT_DECIMAL_DIG : DBL_DECIMAL_DIG;
    for (int precision = KALDI_PRECISION;; precision++) {
        Decimal decimal = to_decimal(value, precision);
        if (precision == enough || to_binary(decimal, single) == value)
            return write_decimal(at, decimal, precision);
    }
}

static char *write_number(char *at, Encoding encoding, const void *values, size_t i) {
    if (encoding == FLOAT32) return write_real(at, ((const any_f32 *)values)[i], true);
    if (encoding == FLOAT64) return write_real(at, ((const any_f64 *)values)[i], false);
    int64_t value = ((const any_i32 *)values)[i];
    *at = '-';
    return write_whole(at + (value < 0), llabs(value), 1);
}

/* With `cols` 0, the values are a vector. */
static void write_all(GrowingBytes *text, Encoding encoding, const void *values, size_t count, size_t cols) {
    for (size_t i = 0, next_row = cols ? 0 : count; i < count; i++) {
        if (i == next_row) {
            growing_write(text, "\n  ", 3);
            next_row += cols;
        }
        char number[LONGEST_NUMBER], *stop = write_number(number, encoding, values, i);
        *stop++ = ' ';
        growing_write(text, number, stop - number);
    }
}

PyObject *kio_format_numbers(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values;
    int encoding;
    Py_ssize_t cols = 0;
    if (!PyArg_ParseTuple(args, "y*i|n", &values, &encoding, &cols)) return NULL;
    GrowingBytes text = {0};
    PyThreadState *state = release_gil(values.len);
    write_all(&text, encoding, values.buf, values.len / size_of_number(encoding), cols);
    acquire_gil(state);
    PyBuffer_Release(&values);
    return growing_close(&text, PyBytes_FromStringAndSize);
}
