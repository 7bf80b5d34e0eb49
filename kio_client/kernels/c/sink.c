/* Output whose size is not known beforehand. */
#include "kernels.h"

bool sink_grow(Sink *sink, size_t more) {
    size_t capacity = MAX(2 * (sink->size + more), 256);
    uint8_t *bytes = sink->failed ? NULL : realloc(sink->bytes, capacity);
    if (!bytes) {
        sink->failed = true;
        return false;
    }
    sink->bytes = bytes;
    sink->capacity = capacity;
    return true;
}

/* Frees the sink. Returns its content, as the bytes or the bytearray that `convert` makes. */
PyObject *sink_close(Sink *sink, PyObject *(*convert)(const char *, Py_ssize_t)) {
    PyObject *content = sink->failed ? PyErr_NoMemory() : convert((char *)sink->bytes, sink->size);
    free(sink->bytes);
    return content;
}
