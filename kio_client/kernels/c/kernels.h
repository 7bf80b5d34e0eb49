/* What the client's and the server's kernels share.
 *
 * A kernel raises no error about data. It declines what it cannot take, by returning None, False or a
 * shorter list, and the Python says what is wrong. Every size is checked before it is used. */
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

/* These objects are immortal from Python 3.12 on, so its macros return them with no new reference, even in a
 * build for the stable ABI of 3.11. Such a build would make 3.11 free None, and abort. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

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
    FLOAT32_VECTOR = 18,
    FLOAT64_VECTOR,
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
static inline bool is_word_byte(uint8_t c) { return c > ' ' && (c & 0x7f) != 0x7f; }
static inline bool is_digit(uint8_t c) { return c >= '0' && c <= '9'; }

/* An AVX2 function may be called only if `avx2` is set. All that it calls is compiled into it, so one that
 * merely calls portable code is that code on wider vectors. */
extern bool avx2, avx512;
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

/* Output whose size is not known beforehand. It grows without the GIL. Once memory runs out, writes are
 * dropped and `growing_close` raises. */
typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    bool failed;
} GrowingBytes;

__attribute__((cold)) static inline bool growing_reserve(GrowingBytes *out, size_t more) {
    size_t capacity = MAX(2 * (out->size + more), 256);
    uint8_t *bytes = out->failed ? NULL : realloc(out->bytes, capacity);
    out->failed = !bytes;
    if (out->failed) return false;
    out->bytes = bytes;
    out->capacity = capacity;
    return true;
}

static inline void growing_write(GrowingBytes *out, const void *bytes, size_t size) {
    if (size == 0 || (size > out->capacity - out->size && !growing_reserve(out, size))) return;
    memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

#define GROWING_PUT(out, type, value) growing_write(out, &(type){value}, sizeof(type))

/* Frees the output. Returns its content, as the bytes or the bytearray that `convert` makes. */
static inline PyObject *growing_close(GrowingBytes *out, PyObject *(*convert)(const char *, Py_ssize_t)) {
    PyObject *content = out->failed ? PyErr_NoMemory() : convert((char *)out->bytes, out->size);
    free(out->bytes);
    return content;
}

/* Up to here a copy costs less than a memoryview, which the garbage collector has to track. */
enum { LARGEST_COPY = 448 };

/* Returns `size` bytes from `start` of a memoryview, whose memory is at `base`. */
static inline PyObject *slice_of(PyObject *view, const uint8_t *base, size_t start, size_t size) {
    if (size <= LARGEST_COPY) return PyBytes_FromStringAndSize((const char *)base + start, size);
    return PySequence_GetSlice(view, start, start + size);
}

typedef union {
    int32_t int32;
    float float32;
    double float64;
} Number;

static inline size_t size_of_number(Encoding encoding) { return encoding == FLOAT64 ? 8 : 4; }

/* The header of a compressed matrix. compressed.h describes the rest. */
typedef struct __attribute__((packed, may_alias)) {
    float lo, span;
    int32_t rows, cols;
} Header;

/* Cannot overflow, since rows and cols are below 2^31. */
static inline size_t compressed_size(Encoding encoding, size_t rows, size_t cols) {
    return sizeof(Header) + (encoding == CM ? 8 * cols : 0) + rows * cols * (encoding == CM2 ? 2 : 1);
}

/* A function of an extension module. The module's _native.pyi has the signatures. */
typedef PyObject *Kernel(PyObject *module, PyObject *args);
