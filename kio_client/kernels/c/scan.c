/* Collects runs of plain objects into the columns of a batch. */
#include "objects.h"

enum { KEYS, STARTS, ENCODINGS, ROWS, COLS, DATA, COLUMNS };

typedef struct {
    PyObject *view;
    Py_buffer bytes;
    Form form;
    PyObject *columns[COLUMNS];
} Scan;

static void close_scan(Scan *scan) {
    for (int i = 0; i < COLUMNS; i++) Py_XDECREF(scan->columns[i]);
    PyBuffer_Release(&scan->bytes);
}

static bool open_scan(Scan *scan, PyObject *view, int form) {
    *scan = (Scan){.view = view, .form = form};
    if (PyObject_GetBuffer(view, &scan->bytes, PyBUF_SIMPLE) < 0) return false;
    for (int i = 0; i < COLUMNS; i++) {
        if ((scan->columns[i] = PyList_New(0))) continue;
        close_scan(scan);
        return false;
    }
    return true;
}

static PyObject *data_of(const Scan *scan, const Object *object) {
    const uint8_t *base = scan->bytes.buf;
    if (scan->form == FORM_BOOL) return PyBytes_FromStringAndSize(&(char){*object->data == 'T'}, 1);
    if (scan->form != FORM_INT8_VECTOR) return slice_of(scan->view, base, object->data - base, object->size);
    PyObject *data = PyBytes_FromStringAndSize(NULL, object->rows);
    if (!data) return NULL;
    char *items = PyBytes_AsString(data);
    for (int64_t i = 0; i < object->rows; i++) items[i] = object->data[2 * i + 1];
    return data;
}

static bool take_object(Scan *scan, Cursor *cursor) {
    Object object;
    return read_object(cursor, scan->form, &object) &&
           list_push(scan->columns[ENCODINGS], PyLong_FromLong(object.encoding)) &&
           list_push(scan->columns[ROWS], PyLong_FromSsize_t(object.rows)) &&
           list_push(scan->columns[COLS], PyLong_FromSsize_t(object.cols)) &&
           list_push(scan->columns[DATA], data_of(scan, &object));
}

PyObject *kio_scan_archive(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *view;
    int form;
    Scan scan;
    if (!PyArg_ParseTuple(args, "O!i", &PyMemoryView_Type, &view, &form) || !open_scan(&scan, view, form))
        return NULL;
    PyObject **columns = scan.columns;
    const uint8_t *base = scan.bytes.buf, *key = base;
    for (Cursor cursor = {base, base + scan.bytes.len}; read_key(&cursor); key = cursor.at) {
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
    int form;
    Scan scan;
    if (!PyArg_ParseTuple(args, "O!O!i", &PyMemoryView_Type, &view, &PyList_Type, &starts, &form) ||
        !open_scan(&scan, view, form))
        return NULL;
    PyObject **columns = scan.columns;
    const uint8_t *base = scan.bytes.buf;
    for (Py_ssize_t i = 0; i < PyList_Size(starts); i++) {
        Py_ssize_t start = int_at(starts, i);
        if (start < 0 || start > scan.bytes.len) break;
        if (!take_object(&scan, &(Cursor){base + start, base + scan.bytes.len})) break;
    }
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyTuple_Pack(4, columns[ENCODINGS], columns[ROWS], columns[COLS], columns[DATA]);
    close_scan(&scan);
    return result;
}
