/* Packs an entry whose key and value are plain Python objects. It calls no Python code, so a list cannot
 * change while it is read. */
#include "objects.h"

/* These return NULL for what they decline, and then an exception is set only if memory ran out. */

static PyObject *word_of(PyObject *text) {
    if (!PyUnicode_CheckExact(text)) return NULL;
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) {
        PyErr_Clear();
        return NULL;
    }
    Cursor cursor = {(const uint8_t *)bytes, (const uint8_t *)bytes + size, 0};
    return read_word(&cursor) && cursor.at == cursor.end ? PyBytes_FromStringAndSize(bytes, size) : NULL;
}

static bool to_number(PyObject *item, Encoding encoding, Number *number) {
    if (encoding == INT32) {
        if (!PyLong_CheckExact(item)) return false;
        int overflow;
        long value = PyLong_AsLongAndOverflow(item, &overflow);
        number->int32 = value;
        return !overflow && number->int32 == value;
    }
    if (!PyFloat_CheckExact(item)) return false;
    double value = PyFloat_AsDouble(item);
    if (encoding == FLOAT32) number->float32 = value;
    else number->float64 = value;
    return fabs(value) <= (encoding == FLOAT32 ? FLT_MAX : DBL_MAX);
}

static PyObject *number_of(PyObject *value, Encoding encoding) {
    Number number;
    if (!to_number(value, encoding, &number)) return NULL;
    return PyBytes_FromStringAndSize((const char *)&number, size_of_number(encoding));
}

static bool to_pair(PyObject *pair, Encoding encoding, char out[8]) {
    bool is_tuple = PyTuple_CheckExact(pair);
    if (!(is_tuple || PyList_CheckExact(pair)) || Py_SIZE(pair) != 2) return false;
    for (int i = 0; i < 2; i++) {
        Number number;
        PyObject *item = is_tuple ? PyTuple_GetItem(pair, i) : PyList_GetItem(pair, i);
        if (!to_number(item, encoding, &number)) return false;
        memcpy(out + 4 * i, &number, 4);
    }
    return true;
}

static PyObject *pairs_of(PyObject *pairs, Encoding encoding) {
    if (!PyList_CheckExact(pairs)) return NULL;
    Py_ssize_t count = PyList_Size(pairs);
    PyObject *data = PyBytes_FromStringAndSize(NULL, 8 * count);
    for (Py_ssize_t i = 0; data && i < count; i++)
        if (!to_pair(PyList_GetItem(pairs, i), encoding, PyBytes_AsString(data) + 8 * i)) Py_CLEAR(data);
    return data;
}

static PyObject *data_of(PyObject *value, Form form, Encoding *encoding) {
    switch (form) {
    case FORM_INT32: return number_of(value, *encoding = INT32);
    case FORM_FLOAT: return number_of(value, *encoding = FLOAT32);
    case FORM_DOUBLE: return number_of(value, *encoding = FLOAT64);
    case FORM_INT32_PAIRS: return pairs_of(value, *encoding = INT32);
    case FORM_FLOAT_PAIRS: return pairs_of(value, *encoding = FLOAT32);
    case FORM_TOKEN: *encoding = BYTES; return word_of(value);
    case FORM_BOOL:
        *encoding = INT8;
        return PyBool_Check(value) ? PyBytes_FromStringAndSize(&(char){value == Py_True}, 1) : NULL;
    default: return NULL;
    }
}

/* It is called for each entry, and parsing a tuple of arguments would double its time. */
PyObject *kio_plain_entry(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "expected a key, a value and a form");
    PyObject *key = args[0], *value = args[1];
    long form = PyLong_AsLong(args[2]);
    Encoding encoding;
    PyObject *data = data_of(value, form, &encoding), *word = data ? word_of(key) : NULL;
    if (!word) {
        Py_XDECREF(data);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    bool paired = form == FORM_INT32_PAIRS || form == FORM_FLOAT_PAIRS;
    return Py_BuildValue("NiniN", word, encoding, paired ? PyBytes_Size(data) / 8 : 1, 1 + paired, data);
}
