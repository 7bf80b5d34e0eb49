/* Collects consecutive objects into the columns of a batch. */
#include "objects.h"

enum { KEYS, STARTS, ENCODINGS, ROWS, COLS, DATA, COLUMNS };

typedef struct {
    PyObject *view;
    Py_buffer bytes;
    Form form;
    bool final;
    PyObject *columns[COLUMNS];
} Scan;

static void close_scan(Scan *scan) {
    for (int i = 0; i < COLUMNS; i++) Py_XDECREF(scan->columns[i]);
    PyBuffer_Release(&scan->bytes);
}

static bool open_scan(Scan *scan, PyObject *view, int form, bool final) {
    *scan = (Scan){.view = view, .form = form, .final = final};
    if (PyObject_GetBuffer(view, &scan->bytes, PyBUF_SIMPLE) < 0) return false;
    for (int i = 0; i < COLUMNS; i++) {
        if ((scan->columns[i] = PyList_New(0))) continue;
        close_scan(scan);
        return false;
    }
    return true;
}

static inline PyObject *untagged(const Object *object, size_t width) {
    size_t count = object->size / (1 + width);
    PyObject *data = PyBytes_FromStringAndSize(NULL, count * width);
    if (!data) return NULL;
    char *items = PyBytes_AsString(data);
    for (size_t i = 0; i < count; i++) memcpy(items + i * width, object->data + i * (1 + width) + 1, width);
    return data;
}

/* Stored, each row's count stands before its items. Packed, all the counts come first. */
static PyObject *counts_first(const Object *object) {
    size_t words = object->size / 5, rows = object->rows, row = 0, item = rows;
    PyObject *data = PyBytes_FromStringAndSize(NULL, 4 * words);
    if (!data) return NULL;
    any_i32 *out = (any_i32 *)PyBytes_AsString(data);
    for (size_t i = 0, next_count = 0; i < words; i++) {
        int32_t word = *(const any_i32 *)(object->data + 5 * i + 1);
        if (item == words || (i == next_count && row < rows)) {
            out[row++] = word;
            next_count += 1 + (size_t)word * words_of_item(object->encoding);
        } else {
            out[item++] = word;
        }
    }
    return data;
}

static PyObject *data_of(const Scan *scan, const Object *object) {
    const uint8_t *base = scan->bytes.buf;
    if (!object->data) return PyBytes_FromStringAndSize((const char *)&object->number, object->size);
    switch (scan->form) {
    case FORM_BOOL: return PyBytes_FromStringAndSize(&(char){*object->data == 'T'}, 1);
    case FORM_INT8_VECTOR: return untagged(object, 1);
    case FORM_INT32_PAIRS:
    case FORM_FLOAT_PAIRS: return untagged(object, 4);
    case FORM_RAGGED:
    case FORM_POSTERIOR: return counts_first(object);
    default: return slice_of(scan->view, base, object->data - base, object->size);
    }
}

static bool take_object(Scan *scan, Cursor *cursor) {
    Object object;
    return read_object(cursor, scan->form, &object) && (scan->final || cursor->at < cursor->end) &&
           list_push(scan->columns[ENCODINGS], PyLong_FromLong(object.encoding)) &&
           list_push(scan->columns[ROWS], PyLong_FromSsize_t(object.rows)) &&
           list_push(scan->columns[COLS], PyLong_FromSsize_t(object.cols)) &&
           list_push(scan->columns[DATA], data_of(scan, &object));
}

PyObject *kio_scan_archive(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *view;
    int form, final;
    Scan scan;
    if (!PyArg_ParseTuple(args, "O!ip", &PyMemoryView_Type, &view, &form, &final) ||
        !open_scan(&scan, view, form, final))
        return NULL;
    PyObject **columns = scan.columns;
    const uint8_t *base = scan.bytes.buf, *key = base;
    for (Cursor cursor = {base, base + scan.bytes.len, 0}; read_key(&cursor); key = cursor.at) {
        const uint8_t *start = cursor.at;
        if (!take_object(&scan, &cursor) ||
            !list_push(columns[KEYS], PyBytes_FromStringAndSize((const char *)key, start - 1 - key)) ||
            !list_push(columns[STARTS], PyLong_FromSsize_t(start - base)))
            break;
    }
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : Py_BuildValue("nOOOOOO", key - base, columns[KEYS], columns[STARTS],
                                           columns[ENCODINGS], columns[ROWS], columns[COLS], columns[DATA]);
    close_scan(&scan);
    return result;
}

PyObject *kio_scan_objects(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *view, *starts;
    int form, final;
    Scan scan;
    if (!PyArg_ParseTuple(args, "O!O!ip", &PyMemoryView_Type, &view, &PyList_Type, &starts, &form, &final) ||
        !open_scan(&scan, view, form, final))
        return NULL;
    PyObject **columns = scan.columns;
    const uint8_t *base = scan.bytes.buf;
    for (Py_ssize_t i = 0; i < PyList_Size(starts); i++) {
        Py_ssize_t start = int_at(starts, i);
        if (start < 0 || start > scan.bytes.len) break;
        if (!take_object(&scan, &(Cursor){base + start, base + scan.bytes.len, 0})) break;
    }
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyTuple_Pack(4, columns[ENCODINGS], columns[ROWS], columns[COLS], columns[DATA]);
    close_scan(&scan);
    return result;
}

PyObject *kio_scan_shape(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer head;
    Py_ssize_t left;
    if (!PyArg_ParseTuple(args, "y*n", &head, &left)) return NULL;
    const uint8_t *base = head.buf;
    Object object;
    bool found = left >= head.len &&
                 read_object(&(Cursor){base, base + head.len, left - head.len}, FORM_MATRIX, &object);
    PyBuffer_Release(&head);
    return found ? Py_BuildValue("nn", (Py_ssize_t)object.rows, (Py_ssize_t)object.cols) : Py_NewRef(Py_None);
}
