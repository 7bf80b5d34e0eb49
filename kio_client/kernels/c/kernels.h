/* What the kernels share.
 *
 * A kernel raises no error about data. It declines what it cannot take, by returning None, False or a
 * shorter list, and its Python twin says what is wrong. Every size is checked before it is used. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8 || FLT_EVAL_METHOD != 0
#error "The kernels need a little-endian 64-bit machine. Elsewhere kio runs on their numpy twins."
#endif

/* As in tables.proto. */
typedef enum {
    FLOAT32 = 1,
    FLOAT64,
    INT32,
    INT8,
    BYTES,
    CM,
    CM2,
    CM3,
    TAGGED_INT32,
    RAGGED_INT32 = 14,
    POSTERIOR,
} Encoding;

/* Numbers in an archive lie at any address. */
#define UNALIGNED __attribute__((aligned(1), may_alias))
typedef uint16_t UNALIGNED any_u16;
typedef int32_t UNALIGNED any_i32;
typedef int64_t UNALIGNED any_i64;
typedef uint64_t UNALIGNED any_u64;
typedef float UNALIGNED any_f32;
typedef double UNALIGNED any_f64;
__extension__ typedef unsigned __int128 u128;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline bool is_space(uint8_t c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static inline bool is_digit(uint8_t c) { return c >= '0' && c <= '9'; }

/* An AVX2 function may be called only if `avx2` is set. All that it calls is compiled into it, so one that
 * merely calls portable code is that code on wider vectors. */
extern bool avx2;
#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma"), flatten))
#else
#define AVX2
#endif

/* Taking the GIL back can mean a wait of milliseconds, so a small job keeps it. */
static inline PyThreadState *release_gil(size_t bytes) {
    return bytes >= 1 << 16 ? PyEval_SaveThread() : NULL;
}

static inline void acquire_gil(PyThreadState *state) {
    if (state) PyEval_RestoreThread(state);
}

/* Appends a new reference and gives it up. False if the item is NULL or the append fails. */
static inline bool list_push(PyObject *list, PyObject *item) {
    bool pushed = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return pushed;
}

/* Item i of a list of ints, clipped to Py_ssize_t. It is -1, with an exception set, if there is no such int.
 */
static inline Py_ssize_t int_at(PyObject *list, Py_ssize_t i) {
    PyObject *item = Py_XNewRef(PyList_GetItem(list, i));
    Py_ssize_t value = item ? PyNumber_AsSsize_t(item, NULL) : -1;
    Py_XDECREF(item);
    return value;
}

/* sink.c: output that grows without the GIL. Once memory runs out, writes are dropped and `sink_close`
 * raises. */
typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    bool failed;
} Sink;

bool sink_grow(Sink *sink, size_t more);
PyObject *sink_close(Sink *sink, PyObject *(*convert)(const char *, Py_ssize_t));

static inline void sink_write(Sink *sink, const void *bytes, size_t size) {
    if (size == 0 || (size > sink->capacity - sink->size && !sink_grow(sink, size))) return;
    memcpy(sink->bytes + sink->size, bytes, size);
    sink->size += size;
}

#define SINK_PUT(sink, type, value) sink_write(sink, &(type){value}, sizeof(type))

/* split.c: `size` bytes from `start` of a memoryview, whose memory is at `base`. */
PyObject *slice_of(PyObject *view, const uint8_t *base, size_t start, size_t size);

/* The functions of the module; _native.pyi has their signatures. */
typedef PyObject *Kernel(PyObject *module, PyObject *args);
typedef PyObject *EntryKernel(PyObject *module, PyObject *const *args, Py_ssize_t count);
Kernel kio_compress, kio_expand, kio_find_keys, kio_format_numbers, kio_index_keys, kio_parse_numbers,
    kio_scan_archive, kio_scan_objects, kio_scan_script, kio_scan_shape, kio_split, kio_take_strings;
EntryKernel kio_array, kio_plain_entry;
