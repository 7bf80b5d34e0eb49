/* Packs an entry whose key and value are of built-in types. It calls no Python code, so a list cannot
 * change while it is read. */
#include "kernels.h"

/* These return NULL for what they decline, and then an exception is set only if memory ran out. */

static PyObject *word_of(PyObject *text) {
    if (!PyUnicode_CheckExact(text)) return NULL;
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) {
        PyErr_Clear();
        return NULL;
    }
    for (Py_ssize_t i = 0; i < size; i++)
        if (!is_word_byte(bytes[i])) return NULL;
    return size ? PyBytes_FromStringAndSize(bytes, size) : NULL;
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

static PyObject *data_of(PyObject *value, Encoding encoding, long cols) {
    if (cols == 2) return encoding == INT32 || encoding == FLOAT32 ? pairs_of(value, encoding) : NULL;
    switch (encoding) {
    case INT32:
    case FLOAT32:
    case FLOAT64: return number_of(value, encoding);
    case BYTES: return word_of(value);
    case INT8: return PyBool_Check(value) ? PyBytes_FromStringAndSize(&(char){value == Py_True}, 1) : NULL;
    default: return NULL;
    }
}

/* It is called for each entry, and parsing a tuple of arguments would double its time. */
PyObject *kio_pack_small_entry(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "expected a key, a value, an encoding and cols");
    long encoding = PyLong_AsLong(args[2]), cols = PyLong_AsLong(args[3]);
    PyObject *data = data_of(args[1], encoding, cols), *word = data ? word_of(args[0]) : NULL;
    if (!word) {
        Py_XDECREF(data);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    return Py_BuildValue("NlnlN", word, encoding, cols == 2 ? PyBytes_Size(data) / 8 : 1, cols, data);
}
