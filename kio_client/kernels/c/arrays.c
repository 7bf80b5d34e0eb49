/* Makes the arrays of a batch: allocates them all through numpy, then fills them all without the GIL. */
#include "compressed.h"

/* A call of numpy.empty costs more than a small array does. These parts of numpy's C API are the same in
 * numpy 1 and 2, and declaring them here keeps numpy out of the build. */
typedef struct {
    void *before[2];
    PyTypeObject *array_type;
    void *between[91];
    PyObject *(*new_array)(PyTypeObject *type, PyObject *stolen_dtype, int rank, const Py_ssize_t *shape,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *base);
} Numpy;

typedef struct {
    PyObject_HEAD
    void *data;
} ArrayHead;

typedef struct {
    const Numpy *numpy;
    PyObject *dtypes; /* a dict: for each encoding that makes an array, its dtype, as wide as WIDTHS says */
    PyObject *encodings, *rows, *cols, *data;
    int rank;
} Batch;

typedef struct {
    Encoding encoding;
    Header header;
    Py_buffer data;
    void *out;
    size_t out_size;
} Entry;

/* The bytes of one number, as it is stored and as it is in the array. */
static const struct {
    uint8_t stored, out;
} WIDTHS[] = {
    [FLOAT32] = {4, 4}, [FLOAT64] = {8, 8}, [INT32] = {4, 4}, [INT8] = {1, 1},
    [CM] = {0, 4},      [CM2] = {0, 4},     [CM3] = {0, 4},   [TAGGED_INT32] = {5, 4},
};

static bool has_shape(Entry *entry, Py_ssize_t rows, Py_ssize_t cols) {
    size_t width = WIDTHS[entry->encoding].stored;
    if (!width) return check_compressed(entry->encoding, &entry->data, rows, cols, &entry->header);
    return (u128)(rows * cols) * width == (size_t)entry->data.len;
}

static PyObject *new_array(const Batch *batch, Py_ssize_t i, const Py_ssize_t shape[2], Entry *entry) {
    PyObject *encoding = PyList_GetItem(batch->encodings, i);
    PyObject *dtype = encoding ? PyDict_GetItemWithError(batch->dtypes, encoding) : NULL;
    if (!dtype) return NULL;
    PyObject *array = batch->numpy->new_array(batch->numpy->array_type, Py_NewRef(dtype), batch->rank, shape,
                                              NULL, NULL, 0, NULL);
    if (array) entry->out = ((ArrayHead *)array)->data;
    return array;
}

/* Appends an unfilled array for entry i and holds its data. False, perhaps with an exception set, if not. */
static bool prepare(const Batch *batch, Py_ssize_t i, Entry *entry, PyObject *arrays) {
    Py_ssize_t encoding = int_at(batch->encodings, i);
    if (encoding < FLOAT32 || encoding > TAGGED_INT32 || encoding == BYTES) return false;
    Py_ssize_t rows = int_at(batch->rows, i);
    if (rows < 0 || rows > INT32_MAX) return false;
    Py_ssize_t cols = int_at(batch->cols, i);
    if (cols < 0 || cols > INT32_MAX || (batch->rank == 1 && cols != 1)) return false;
    PyObject *data = PyList_GetItem(batch->data, i);
    if (!data || PyObject_GetBuffer(data, &entry->data, PyBUF_SIMPLE) < 0) return false;
    entry->encoding = encoding;
    entry->out_size = (size_t)rows * cols * WIDTHS[encoding].out;
    Py_ssize_t shape[2] = {rows, cols};
    if (has_shape(entry, rows, cols) && list_push(arrays, new_array(batch, i, shape, entry))) return true;
    PyBuffer_Release(&entry->data);
    return false;
}

static void untag(const uint8_t *restrict tagged, size_t count, int32_t *restrict out) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) out[i] = *(const any_i32 *)(tagged + 5 * i + 1);
}

static void fill(const Entry *entry) {
    const uint8_t *data = entry->data.buf;
    if (entry->out_size == 0) return;
    if (entry->encoding == TAGGED_INT32) untag(data, entry->out_size / 4, entry->out);
    else if (WIDTHS[entry->encoding].stored) memcpy(entry->out, data, entry->out_size);
    else expand(entry->encoding, entry->header, data + sizeof(Header), entry->out);
}

PyObject *kio_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    Batch batch;
    PyObject *api;
    if (!PyArg_ParseTuple(args, "OO!O!O!O!O!i", &api, &PyDict_Type, &batch.dtypes, &PyList_Type,
                          &batch.encodings, &PyList_Type, &batch.rows, &PyList_Type, &batch.cols,
                          &PyList_Type, &batch.data, &batch.rank))
        return NULL;
    if (!(batch.numpy = PyCapsule_GetPointer(api, NULL))) return NULL;
    if (batch.rank != 1 && batch.rank != 2) return PyList_New(0);
    Py_ssize_t count = PyList_Size(batch.encodings), taken = 0;
    Entry *entries = PyMem_Malloc(count * sizeof(Entry));
    PyObject *arrays = entries ? PyList_New(0) : PyErr_NoMemory();
    size_t work = 0;
    while (arrays && taken < count && prepare(&batch, taken, entries + taken, arrays))
        work += entries[taken++].out_size;
    if (PyErr_Occurred()) {
        Py_CLEAR(arrays);
    } else {
        PyThreadState *state = release_gil(work);
        for (Py_ssize_t i = 0; i < taken; i++) fill(entries + i);
        acquire_gil(state);
    }
    for (Py_ssize_t i = 0; i < taken; i++) PyBuffer_Release(&entries[i].data);
    PyMem_Free(entries);
    return arrays;
}
