/* The extension module kio_client.kernels._native. */
#include "kernels.h"

Kernel kio_compress, kio_decode_flac, kio_expand, kio_fbank, kio_find_keys, kio_index_keys,
    kio_interpolate_rows, kio_join, kio_scale_columns, kio_split, kio_take_strings;
typedef PyObject *FastcallKernel(PyObject *module, PyObject *const *args, Py_ssize_t count);
FastcallKernel kio_array, kio_pack_small_entry;

int import_numpy(void);

bool avx2, avx512;

/* Returns the name of the widest instruction set that the kernels use from now on. */
static PyObject *allow_avx(PyObject *Py_UNUSED(module), PyObject *args) {
    int allowed;
    if (!PyArg_ParseTuple(args, "p", &allowed)) return NULL;
#ifdef __x86_64__
    avx2 = allowed && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    avx512 = avx2 && __builtin_cpu_supports("avx512f");
#endif
    return PyUnicode_FromString(avx512 ? "AVX-512" : avx2 ? "AVX2" : "portable");
}

static PyMethodDef functions[] = {
    {"allow_avx", allow_avx, METH_VARARGS, NULL},
    {"array", (PyCFunction)(void (*)(void))kio_array, METH_FASTCALL, NULL},
    {"compress", kio_compress, METH_VARARGS, NULL},
    {"decode_flac", kio_decode_flac, METH_VARARGS, NULL},
    {"expand", kio_expand, METH_VARARGS, NULL},
    {"fbank", kio_fbank, METH_VARARGS, NULL},
    {"find_keys", kio_find_keys, METH_VARARGS, NULL},
    {"index_keys", kio_index_keys, METH_VARARGS, NULL},
    {"interpolate_rows", kio_interpolate_rows, METH_VARARGS, NULL},
    {"join", kio_join, METH_VARARGS, NULL},
    {"pack_small_entry", (PyCFunction)(void (*)(void))kio_pack_small_entry, METH_FASTCALL, NULL},
    {"scale_columns", kio_scale_columns, METH_VARARGS, NULL},
    {"split", kio_split, METH_VARARGS, NULL},
    {"take_strings", kio_take_strings, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) { return import_numpy() < 0 ? NULL : PyModuleDef_Init(&definition); }
