/* Cuts a payload into its entries. */
#include "kernels.h"

static PyObject *split(PyObject *view, const Py_buffer *payload, PyObject *sizes) {
    Py_ssize_t count = PyList_Size(sizes), at = 0, i = 0;
    PyObject *slices = PyList_New(0);
    for (; slices && i < count; i++) {
        Py_ssize_t size = int_at(sizes, i);
        if (size < 0 || size > payload->len - at) break;
        if (!list_push(slices, slice_of(view, payload->buf, at, size))) break;
        at += size;
    }
    if (!PyErr_Occurred() && i == count && at == payload->len) return slices;
    Py_XDECREF(slices);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *kio_split(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *view, *sizes;
    Py_buffer payload;
    if (!PyArg_ParseTuple(args, "O!O!", &PyMemoryView_Type, &view, &PyList_Type, &sizes)) return NULL;
    if (PyObject_GetBuffer(view, &payload, PyBUF_SIMPLE) < 0) return NULL;
    PyObject *slices = split(view, &payload, sizes);
    PyBuffer_Release(&payload);
    return slices;
}
