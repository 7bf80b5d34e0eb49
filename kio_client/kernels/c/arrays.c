/* Makes the array of an entry, or one array of many. This is in C because a call of numpy from Python costs
 * more than copying a small array does. */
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
    if (entry->encoding == TAGGED_INT32) untag(data, size / 4, out);
    else if (NUMBERS[entry->encoding].stored) memcpy(out, data, size);
    else expand(entry->encoding, entry->header, data + sizeof(Header), out);
}

static PyObject *make(const Entry *entry, int rank) {
    PyObject *array = PyArray_SimpleNew(rank, entry->shape, NUMBERS[entry->encoding].type);
    if (!array) return NULL;
    void *out = PyArray_DATA((PyArrayObject *)array);
    PyThreadState *state = release_gil(size_of(entry));
    fill(entry, out);
    acquire_gil(state);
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

/* Takes entry i of the columns. If it returns true, the caller must release the entry's data. */
static bool take(PyObject *const columns[4], Py_ssize_t i, int type, Entry *entry) {
    *entry = (Entry){.encoding = int_at(columns[0], i), .shape = {int_at(columns[1], i), int_at(columns[2], i)}};
    PyObject *data = PyErr_Occurred() ? NULL : PyList_GetItem(columns[3], i);
    if (!data || PyObject_GetBuffer(data, &entry->data, PyBUF_SIMPLE) < 0) return false;
    if (is_sound(entry, 2) && NUMBERS[entry->encoding].type == type) return true;
    PyBuffer_Release(&entry->data);
    return false;
}

static bool concatenate(const Entry *entries, size_t count, PyArrayObject *out) {
    u128 total = 0;
    for (size_t i = 0; i < count; i++) total += size_of(entries + i);
    if (total != (size_t)PyArray_NBYTES(out)) return false;
    char *at = PyArray_BYTES(out);
    PyThreadState *state = release_gil(total);
    for (size_t i = 0; i < count; at += size_of(entries + i++)) fill(entries + i, at);
    acquire_gil(state);
    return true;
}

static bool stack(const Entry *entries, Py_ssize_t count, PyArrayObject *out, float pad) {
    if (PyArray_TYPE(out) != NPY_FLOAT32 || PyArray_NDIM(out) != 3 || PyArray_DIM(out, 0) != count) return false;
    Py_ssize_t rows = PyArray_DIM(out, 1), cols = PyArray_DIM(out, 2);
    for (Py_ssize_t i = 0; i < count; i++)
        if (entries[i].shape[0] > rows || entries[i].shape[1] != cols) return false;
    float *at = PyArray_DATA(out);
    PyThreadState *state = release_gil(sizeof(float) * count * rows * cols);
    for (Py_ssize_t i = 0; i < count; i++, at += rows * cols) {
        fill(entries + i, at);
        for (Py_ssize_t k = entries[i].shape[0] * cols; k < rows * cols; k++) at[k] = pad;
    }
    acquire_gil(state);
    return true;
}

/* The entries lie end to end in `out`. With a last argument, each is padded with it to a row of `out`. */
PyObject *kio_join(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *columns[4];
    PyArrayObject *out;
    float pad = 0;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!|f", &PyList_Type, columns, &PyList_Type, columns + 1,
                          &PyList_Type, columns + 2, &PyList_Type, columns + 3, &PyArray_Type, &out, &pad))
        return NULL;
    Py_ssize_t count = PyList_Size(columns[0]), taken = 0;
    Entry *entries = PyMem_New(Entry, count);
    if (!entries) return PyErr_NoMemory();
    while (taken < count && take(columns, taken, PyArray_TYPE(out), entries + taken)) taken++;
    bool joined = taken == count && PyArray_ISCARRAY(out) &&
                  (PyTuple_Size(args) > 5 ? stack(entries, count, out, pad) : concatenate(entries, count, out));
    while (taken) PyBuffer_Release(&entries[--taken].data);
    PyMem_Free(entries);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(joined);
}
