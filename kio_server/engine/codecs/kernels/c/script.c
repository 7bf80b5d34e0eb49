/* Reads the lines of an scp file into columns. */
#include "kernels.h"

typedef struct {
    const uint8_t *start, *stop;
} Span;

typedef struct {
    GrowingBytes blob, ends;
    Span last;
    int32_t count;
} Strings;

typedef struct {
    Strings keys, sources, ranges;
    GrowingBytes source_ids, offsets, range_ids, lines;
} Columns;

static void append(Strings *strings, Span span) {
    growing_write(&strings->blob, span.start, span.stop - span.start);
    GROWING_PUT(&strings->ends, int64_t, strings->blob.size);
    strings->last = span;
    strings->count++;
}

/* Reuses only the previous string, which is the common repeat. The caller merges the other repeats. */
static int32_t id_of(Strings *strings, Span span) {
    Span last = strings->last;
    size_t size = span.stop - span.start;
    if (!strings->count || size != (size_t)(last.stop - last.start) ||
        memcmp(span.start, last.start, size) != 0)
        append(strings, span);
    return strings->count - 1;
}

/* Takes a final `[range]` off the value. */
static bool cut_range(Span *value, Span *range) {
    if (value->start == value->stop || value->stop[-1] != ']') return false;
    const uint8_t *start = value->stop - 1;
    while (start > value->start && start[-1] != '[') start--;
    if (start == value->start) return false;
    *range = (Span){start, value->stop - 1};
    value->stop = start - 1;
    return true;
}

/* Takes a final `:offset` off the value; -1 if there is none. */
static int64_t cut_offset(Span *value) {
    const uint8_t *start = value->stop;
    while (start > value->start && is_digit(start[-1])) start--;
    if (start == value->stop || start == value->start || start[-1] != ':') return -1;
    int64_t offset = 0;
    for (const uint8_t *at = start; at < value->stop; at++)
        if (__builtin_mul_overflow(offset, 10, &offset) || __builtin_add_overflow(offset, *at - '0', &offset))
            return -1;
    value->stop = start - 1;
    return offset;
}

static void read_line(Columns *columns, Span rest, int32_t number) {
    while (rest.start < rest.stop && is_space(*rest.start)) rest.start++;
    while (rest.start < rest.stop && is_space(rest.stop[-1])) rest.stop--;
    if (rest.start == rest.stop) return;
    const uint8_t *key = rest.start;
    while (rest.start < rest.stop && !is_space(*rest.start)) rest.start++;
    append(&columns->keys, (Span){key, rest.start});
    while (rest.start < rest.stop && is_space(*rest.start)) rest.start++;
    Span range;
    GROWING_PUT(&columns->range_ids, int32_t, cut_range(&rest, &range) ? id_of(&columns->ranges, range) : -1);
    GROWING_PUT(&columns->offsets, int64_t, cut_offset(&rest));
    GROWING_PUT(&columns->source_ids, int32_t, id_of(&columns->sources, rest));
    GROWING_PUT(&columns->lines, int32_t, number);
}

/* Returns the number of LFs. */
static int32_t read_lines(Columns *columns, const uint8_t *at, const uint8_t *end) {
    for (int32_t count = 0;; count++) {
        const uint8_t *lf = memchr(at, '\n', end - at);
        read_line(columns, (Span){at, lf ? lf : end}, count + 1);
        if (!lf) return count;
        at = lf + 1;
    }
}

static PyObject *scan(const uint8_t *text, size_t size) {
    Columns c = {0};
    PyThreadState *state = release_gil(size);
    int32_t line_count = read_lines(&c, text, text + size);
    acquire_gil(state);
    GrowingBytes *outputs[] = {&c.keys.blob, &c.keys.ends,   &c.sources.blob, &c.sources.ends, &c.source_ids,
                     &c.offsets,   &c.ranges.blob, &c.ranges.ends,  &c.range_ids,    &c.lines};
    PyObject *columns = PyList_New(0);
    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++) {
        if (!columns) free(outputs[i]->bytes);
        else if (!list_push(columns, growing_close(outputs[i], PyByteArray_FromStringAndSize)))
            Py_CLEAR(columns);
    }
    return Py_BuildValue("Ni", columns, line_count);
}

PyObject *kio_scan_script(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer text;
    if (!PyArg_ParseTuple(args, "y*", &text)) return NULL;
    PyObject *result = text.len > 0 && text.len < INT32_MAX ? scan(text.buf, text.len) : Py_NewRef(Py_None);
    PyBuffer_Release(&text);
    return result;
}
