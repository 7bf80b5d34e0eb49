/* The extension module kio_server.engine.codecs.kernels._native. */
#include "kernels.h"

Kernel kio_format_numbers, kio_parse_numbers, kio_scan_archive, kio_scan_audio, kio_scan_objects,
    kio_scan_script, kio_scan_shape;

static PyMethodDef functions[] = {
    {"format_numbers", kio_format_numbers, METH_VARARGS, NULL},
    {"parse_numbers", kio_parse_numbers, METH_VARARGS, NULL},
    {"scan_archive", kio_scan_archive, METH_VARARGS, NULL},
    {"scan_audio", kio_scan_audio, METH_VARARGS, NULL},
    {"scan_objects", kio_scan_objects, METH_VARARGS, NULL},
    {"scan_script", kio_scan_script, METH_VARARGS, NULL},
    {"scan_shape", kio_scan_shape, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
