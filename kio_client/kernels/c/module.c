/* The extension module kio_client.kernels._native. */
#include "kernels.h"

bool avx2;

static PyObject *allow_avx2(PyObject *Py_UNUSED(module), PyObject *args) {
    int allowed;
    if (!PyArg_ParseTuple(args, "p", &allowed)) return NULL;
#ifdef __x86_64__
    avx2 = allowed && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
    return PyBool_FromLong(avx2);
}

static PyMethodDef functions[] = {
    {"allow_avx2", allow_avx2, METH_VARARGS, NULL},
    {"array", (PyCFunction)(void (*)(void))kio_array, METH_FASTCALL, NULL},
    {"compress", kio_compress, METH_VARARGS, NULL},
    {"expand", kio_expand, METH_VARARGS, NULL},
    {"find_keys", kio_find_keys, METH_VARARGS, NULL},
    {"format_numbers", kio_format_numbers, METH_VARARGS, NULL},
    {"index_keys", kio_index_keys, METH_VARARGS, NULL},
    {"parse_numbers", kio_parse_numbers, METH_VARARGS, NULL},
    {"plain_entry", (PyCFunction)(void (*)(void))kio_plain_entry, METH_FASTCALL, NULL},
    {"scan_archive", kio_scan_archive, METH_VARARGS, NULL},
    {"scan_objects", kio_scan_objects, METH_VARARGS, NULL},
    {"scan_script", kio_scan_script, METH_VARARGS, NULL},
    {"scan_shape", kio_scan_shape, METH_VARARGS, NULL},
    {"split", kio_split, METH_VARARGS, NULL},
    {"take_strings", kio_take_strings, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
