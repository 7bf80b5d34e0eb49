/* Makes the array of an entry. This is in C because a call of numpy from Python costs more than copying a
 * small array does. */
#include "compressed.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

int import_numpy(void) { return PyArray_ImportNumPyAPI(); }

typedef struct {
    Py_ssize_t encoding, shape[2];
    Header header;
    Py_buffer data;
} Entry;

/* The bytes of one number as it is stored (0 if it is compressed) and in the array, and its numpy type. */
static const struct {
    uint8_t stored, out, type;
} NUMBERS[] = {
    [FLOAT32] = {4, 4, NPY_FLOAT32}, [FLOAT64] = {8, 8, NPY_FLOAT64},    [INT32] = {4, 4, NPY_INT32},
    [INT8] = {1, 1, NPY_INT8},       [CM] = {0, 4, NPY_FLOAT32},         [CM2] = {0, 4, NPY_FLOAT32},
    [CM3] = {0, 4, NPY_FLOAT32},     [TAGGED_INT32] = {5, 4, NPY_INT32},
};

static bool is_sound(Entry *entry, Py_ssize_t rank) {
    Py_ssize_t encoding = entry->encoding, rows = entry->shape[0], cols = entry->shape[1];
    if (encoding < FLOAT32 || encoding > TAGGED_INT32 || encoding == BYTES) return false;
    if (rows < 0 || rows > INT32_MAX || cols < 0 || cols > INT32_MAX) return false;
    if (rank != 2 && (rank != 1 || cols != 1)) return false;
    size_t width = NUMBERS[encoding].stored;
    if (!width) return check_compressed(encoding, &entry->data, rows, cols, &entry->header);
    return (u128)(rows * cols) * width == (size_t)entry->data.len;
}

static void untag(const uint8_t *restrict tagged, size_t count, int32_t *restrict out) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) out[i] = *(const any_i32 *)(tagged + 5 * i + 1);
}

static size_t size_of(const Entry *entry) {
    return (size_t)entry->shape[0] * entry->shape[1] * NUMBERS[entry->encoding].out;
}

static void fill(const Entry *entry, void *out) {
    const uint8_t *data = entry->data.buf;
    size_t size = size_of(entry);
    if (size == 0) return;
    PyThreadState *state = release_gil(size);
    if (entry->encoding == TAGGED_INT32) untag(data, size / 4, out);
    else if (NUMBERS[entry->encoding].stored) memcpy(out, data, size);
    else expand(entry->encoding, entry->header, data + sizeof(Header), out);
    acquire_gil(state);
}

static PyObject *make(const Entry *entry, int rank) {
    PyObject *array = PyArray_SimpleNew(rank, entry->shape, NUMBERS[entry->encoding].type);
    if (array) fill(entry, PyArray_DATA((PyArrayObject *)array));
    return array;
}

enum { TWIN, RANK, ENCODING, ROWS, COLS, DATA, ARGUMENTS };

/* It passes what it declines to its twin itself, so that `map` can call it with no Python in between. */
PyObject *kio_array(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != ARGUMENTS) return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENTS);
    Py_ssize_t numbers[DATA];
    for (int i = RANK; i < DATA; i++)
        if ((numbers[i] = PyNumber_AsSsize_t(args[i], NULL)) == -1 && PyErr_Occurred()) return NULL;
    Entry entry = {.encoding = numbers[ENCODING], .shape = {numbers[ROWS], numbers[COLS]}};
    if (PyObject_GetBuffer(args[DATA], &entry.data, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *array = is_sound(&entry, numbers[RANK])
                          ? make(&entry, numbers[RANK])
                          : PyObject_CallFunctionObjArgs(args[TWIN], args[RANK], args[ENCODING], args[ROWS],
                                                         args[COLS], args[DATA], NULL);
    PyBuffer_Release(&entry.data);
    return array;
}

/* Fills the start of `out` with entry i of the columns. Returns its size there, or -1 if it is declined. */
static Py_ssize_t put(PyObject *const columns[4], Py_ssize_t i, int type, char *out, size_t room) {
    Entry entry = {.encoding = int_at(columns[0], i),
                   .shape = {int_at(columns[1], i), int_at(columns[2], i)}};
    PyObject *data = PyErr_Occurred() ? NULL : PyList_GetItem(columns[3], i);
    if (!data || PyObject_GetBuffer(data, &entry.data, PyBUF_SIMPLE) < 0) return -1;
    bool fits = is_sound(&entry, 2) && NUMBERS[entry.encoding].type == type && size_of(&entry) <= room;
    if (fits) fill(&entry, out);
    PyBuffer_Release(&entry.data);
    return fits ? (Py_ssize_t)size_of(&entry) : -1;
}

PyObject *kio_concatenate(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *columns[4];
    PyArrayObject *out;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!", &PyList_Type, columns, &PyList_Type, columns + 1, &PyList_Type,
                          columns + 2, &PyList_Type, columns + 3, &PyArray_Type, &out))
        return NULL;
    if (!PyArray_ISCARRAY(out)) Py_RETURN_FALSE;
    Py_ssize_t filled = 0, total = PyArray_NBYTES(out);
    for (Py_ssize_t i = 0; i < PyList_Size(columns[0]); i++) {
        Py_ssize_t size = put(columns, i, PyArray_TYPE(out), PyArray_BYTES(out) + filled, total - filled);
        if (size < 0) return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
        filled += size;
    }
    return PyBool_FromLong(filled == total);
}
