/* Compact lists of strings, and a hash index over them. */
#include "kernels.h"

typedef struct {
    Py_buffer blob, ends;
} Strings;

typedef struct {
    const char *bytes;
    Py_ssize_t size;
} String;

static inline size_t count_of(const Strings *strings) { return strings->ends.len / sizeof(int64_t); }

/* Whatever the ends hold, the result lies within the blob. */
static inline String string_at(const Strings *strings, size_t row) {
    const any_u64 *ends = strings->ends.buf;
    uint64_t start = row ? ends[row - 1] : 0, stop = ends[row];
    stop = MIN(stop, (uint64_t)strings->blob.len);
    start = MIN(start, stop);
    return (String){(const char *)strings->blob.buf + start, stop - start};
}

static void release(Strings *strings) {
    PyBuffer_Release(&strings->blob);
    PyBuffer_Release(&strings->ends);
}

PyObject *kio_take_strings(PyObject *Py_UNUSED(module), PyObject *args) {
    Strings strings;
    Py_buffer indices;
    if (!PyArg_ParseTuple(args, "y*y*y*", &strings.blob, &strings.ends, &indices)) return NULL;
    int64_t count = count_of(&strings);
    PyObject *taken = PyList_New(0);
    for (size_t i = 0; taken && i < indices.len / sizeof(int64_t); i++) {
        int64_t row = ((const any_i64 *)indices.buf)[i];
        if (row < -count || row >= count) break;
        String string = string_at(&strings, row < 0 ? row + count : row);
        if (!list_push(taken, PyBytes_FromStringAndSize(string.bytes, string.size))) Py_CLEAR(taken);
    }
    release(&strings);
    PyBuffer_Release(&indices);
    return taken;
}

/* Open addressing with linear probing. At least a third of the slots stay empty. */
typedef struct {
    uint32_t tag;          /* the low half of the hash; the high half chooses the slot */
    uint32_t row_plus_one; /* 0 in an empty slot */
} Slot;

typedef struct {
    Strings strings;
    unsigned long long seeds[2];
    Slot *slots;
    size_t capacity;
} Index;

static inline uint64_t fold(uint64_t a, uint64_t b) {
    u128 product = (u128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Both factors of each product hold a secret, so no choice of keys makes one vanish. */
static inline uint64_t hash_of(const Index *index, String key) {
    uint64_t hash = fold(index->seeds[0] ^ key.size, index->seeds[1]), last = 0;
    for (Py_ssize_t at = 0; at + 8 < key.size; at += 8)
        hash = fold(hash ^ *(const any_u64 *)(key.bytes + at), index->seeds[1]);
    if (key.size >= 8) last = *(const any_u64 *)(key.bytes + key.size - 8);
    else
        for (Py_ssize_t at = 0; at < key.size; at++) last = last << 8 | (uint8_t)key.bytes[at];
    return fold(fold(hash ^ last, index->seeds[1]), index->seeds[0]);
}

static inline Slot *home_of(const Index *index, uint64_t hash) {
    return index->slots + (size_t)((u128)hash * index->capacity >> 64);
}

/* The slot that holds the key, or the empty one where it belongs. */
static inline Slot *probe(const Index *index, String key, uint64_t hash) {
    Slot *slot = home_of(index, hash);
    while (slot->row_plus_one) {
        if (slot->tag == (uint32_t)hash && slot->row_plus_one <= count_of(&index->strings)) {
            String held = string_at(&index->strings, slot->row_plus_one - 1);
            if (held.size == key.size && memcmp(held.bytes, key.bytes, key.size) == 0) break;
        }
        if (++slot == index->slots + index->capacity) slot = index->slots;
    }
    return slot;
}

/* A large table misses the cache on every key, so the slots of a whole group are fetched together. */
enum { GROUP = 32 };

static void insert_all(Index *index, GrowingBytes *repeats) {
    memset(index->slots, 0, index->capacity * sizeof(Slot));
    for (size_t start = 0, count = count_of(&index->strings); start < count; start += GROUP) {
        uint64_t hashes[GROUP];
        size_t size = MIN(count - start, GROUP);
        for (size_t i = 0; i < size; i++) {
            hashes[i] = hash_of(index, string_at(&index->strings, start + i));
            __builtin_prefetch(home_of(index, hashes[i]));
        }
        for (size_t i = 0; i < size; i++) {
            Slot *slot = probe(index, string_at(&index->strings, start + i), hashes[i]);
            if (slot->row_plus_one)
                growing_write(repeats, (uint32_t[]){start + i, slot->row_plus_one - 1}, 8);
            else *slot = (Slot){hashes[i], start + i + 1};
        }
    }
}

static PyObject *build(Index *index) {
    size_t count = count_of(&index->strings);
    if (count >= UINT32_MAX) return PyErr_NoMemory();
    index->capacity = count + count / 2 + 1;
    PyObject *slots = PyBytes_FromStringAndSize(NULL, index->capacity * sizeof(Slot));
    if (!slots) return NULL;
    index->slots = (Slot *)PyBytes_AsString(slots);
    GrowingBytes repeats = {0};
    PyThreadState *state = release_gil(index->strings.blob.len);
    insert_all(index, &repeats);
    acquire_gil(state);
    return Py_BuildValue("NN", slots, growing_close(&repeats, PyBytes_FromStringAndSize));
}

PyObject *kio_index_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    Index index;
    if (!PyArg_ParseTuple(args, "y*y*KK", &index.strings.blob, &index.strings.ends, index.seeds,
                          index.seeds + 1))
        return NULL;
    PyObject *result = build(&index);
    release(&index.strings);
    return result;
}

static PyObject *row_of(const Index *index, PyObject *object) {
    String key;
    if (!object || PyBytes_AsStringAndSize(object, (char **)&key.bytes, &key.size) < 0) return NULL;
    return PyLong_FromSsize_t((Py_ssize_t)probe(index, key, hash_of(index, key))->row_plus_one - 1);
}

/* The slots are those that `kio_index_keys` returned. */
PyObject *kio_find_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    Index index;
    PyObject *slots, *keys;
    if (!PyArg_ParseTuple(args, "y*y*KKSO!", &index.strings.blob, &index.strings.ends, index.seeds,
                          index.seeds + 1, &slots, &PyList_Type, &keys))
        return NULL;
    index.slots = (Slot *)PyBytes_AsString(slots);
    index.capacity = PyBytes_Size(slots) / sizeof(Slot);
    PyObject *rows = PyList_New(0);
    for (Py_ssize_t i = 0; rows && i < PyList_Size(keys); i++)
        if (!list_push(rows, row_of(&index, PyList_GetItem(keys, i)))) Py_CLEAR(rows);
    release(&index.strings);
    return rows;
}
