/* Makes the array of an entry. It is called once for each, so it is kept short. */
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
    Py_ssize_t encoding, shape[2];
    Header header;
    Py_buffer data;
} Entry;

/* The bytes of one number, as it is stored and as it is in the array. */
static const struct {
    uint8_t stored, out;
} WIDTHS[] = {
    [FLOAT32] = {4, 4}, [FLOAT64] = {8, 8}, [INT32] = {4, 4}, [INT8] = {1, 1},
    [CM] = {0, 4},      [CM2] = {0, 4},     [CM3] = {0, 4},   [TAGGED_INT32] = {5, 4},
};

static bool is_sound(Entry *entry, Py_ssize_t rank) {
    Py_ssize_t encoding = entry->encoding, rows = entry->shape[0], cols = entry->shape[1];
    if (encoding < FLOAT32 || encoding > TAGGED_INT32 || encoding == BYTES) return false;
    if (rows < 0 || rows > INT32_MAX || cols < 0 || cols > INT32_MAX) return false;
    if (rank != 2 && (rank != 1 || cols != 1)) return false;
    size_t width = WIDTHS[encoding].stored;
    if (!width) return check_compressed(encoding, &entry->data, rows, cols, &entry->header);
    return (u128)(rows * cols) * width == (size_t)entry->data.len;
}

static void untag(const uint8_t *restrict tagged, size_t count, int32_t *restrict out) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) out[i] = *(const any_i32 *)(tagged + 5 * i + 1);
}

static void fill(const Entry *entry, void *out) {
    const uint8_t *data = entry->data.buf;
    size_t size = (size_t)entry->shape[0] * entry->shape[1] * WIDTHS[entry->encoding].out;
    if (size == 0) return;
    PyThreadState *state = release_gil(size);
    if (entry->encoding == TAGGED_INT32) untag(data, size / 4, out);
    else if (WIDTHS[entry->encoding].stored) memcpy(out, data, size);
    else expand(entry->encoding, entry->header, data + sizeof(Header), out);
    acquire_gil(state);
}

enum { NUMPY, DTYPES, TWIN, RANK, ENCODING, ROWS, COLS, DATA, ARGUMENTS };

static PyObject *make(PyObject *const *args, const Entry *entry, int rank) {
    const Numpy *numpy = PyCapsule_GetPointer(args[NUMPY], NULL);
    PyObject *dtype = numpy ? PyObject_GetItem(args[DTYPES], args[ENCODING]) : NULL;
    if (!dtype) return NULL;
    PyObject *array = numpy->new_array(numpy->array_type, dtype, rank, entry->shape, NULL, NULL, 0, NULL);
    if (array) fill(entry, ((ArrayHead *)array)->data);
    return array;
}

/* To decline, it calls its twin itself. So `map` can drive it with no Python in between. */
PyObject *kio_array(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != ARGUMENTS) return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENTS);
    Py_ssize_t numbers[DATA];
    for (int i = RANK; i < DATA; i++)
        if ((numbers[i] = PyNumber_AsSsize_t(args[i], NULL)) == -1 && PyErr_Occurred()) return NULL;
    Entry entry = {.encoding = numbers[ENCODING], .shape = {numbers[ROWS], numbers[COLS]}};
    if (PyObject_GetBuffer(args[DATA], &entry.data, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *array = is_sound(&entry, numbers[RANK])
                          ? make(args, &entry, numbers[RANK])
                          : PyObject_CallFunctionObjArgs(args[TWIN], args[RANK], args[ENCODING], args[ROWS],
                                                         args[COLS], args[DATA], NULL);
    PyBuffer_Release(&entry.data);
    return array;
}
