/* The grammar of the objects that a scan takes: complete ones, laid out as Kaldi writes them. */
#include "objects.h"

static inline size_t left(const Cursor *cursor) { return cursor->end - cursor->at; }

static inline bool accept_bytes(Cursor *cursor, const char *bytes, size_t size) {
    if (left(cursor) < size || memcmp(cursor->at, bytes, size) != 0) return false;
    cursor->at += size;
    return true;
}

#define ACCEPT(cursor, literal) accept_bytes(cursor, literal, sizeof(literal) - 1)
#define PEEK(cursor, literal) ACCEPT((&(Cursor){.at = cursor->at, .end = cursor->end}), literal)

static bool read_word(Cursor *cursor) {
    const uint8_t *start = cursor->at, *at = start;
    while (at < cursor->end && is_word_byte(*at)) at++;
    cursor->at = at;
    return at > start;
}

bool read_key(Cursor *cursor) { return read_word(cursor) && ACCEPT(cursor, " "); }

static bool read_count(Cursor *cursor, int64_t *count) {
    if (!ACCEPT(cursor, "\4") || left(cursor) < 4) return false;
    *count = *(const any_i32 *)cursor->at;
    cursor->at += 4;
    return *count >= 0;
}

static bool read_data(Cursor *cursor, Object *object, Encoding encoding, u128 size) {
    if (size > (u128)left(cursor) + cursor->unseen) return false;
    object->encoding = encoding;
    object->data = cursor->at;
    object->size = size;
    cursor->at += MIN(object->size, left(cursor));
    return true;
}

static bool read_reals(Cursor *cursor, Object *object, Encoding encoding) {
    return read_data(cursor, object, encoding,
                     (u128)(object->rows * object->cols) * size_of_number(encoding));
}

static bool read_compressed(Cursor *cursor, Object *object, Encoding encoding) {
    if (left(cursor) < sizeof(Header)) return false;
    object->rows = ((const Header *)cursor->at)->rows;
    object->cols = ((const Header *)cursor->at)->cols;
    return object->rows > 0 && object->cols > 0 &&
           read_data(cursor, object, encoding, compressed_size(encoding, object->rows, object->cols));
}

static bool read_matrix(Cursor *cursor, Object *object) {
    if (ACCEPT(cursor, "CM ")) return read_compressed(cursor, object, CM);
    if (ACCEPT(cursor, "CM2 ")) return read_compressed(cursor, object, CM2);
    if (ACCEPT(cursor, "CM3 ")) return read_compressed(cursor, object, CM3);
    Encoding encoding = ACCEPT(cursor, "FM ") ? FLOAT32 : ACCEPT(cursor, "DM ") ? FLOAT64 : 0;
    return encoding && read_count(cursor, &object->rows) && read_count(cursor, &object->cols) &&
           (object->rows == 0) == (object->cols == 0) && read_reals(cursor, object, encoding);
}

static bool read_vector(Cursor *cursor, Object *object) {
    Encoding encoding = ACCEPT(cursor, "FV ") ? FLOAT32 : ACCEPT(cursor, "DV ") ? FLOAT64 : 0;
    return encoding && read_count(cursor, &object->rows) && read_reals(cursor, object, encoding);
}

/* Each item follows a tag that gives its width. */
static inline bool read_tagged(Cursor *cursor, Object *object, Encoding encoding, uint8_t width) {
    if (!read_count(cursor, &object->rows)) return false;
    int64_t items = object->rows * object->cols;
    if (!read_data(cursor, object, encoding, items * (1 + width))) return false;
    uint8_t wrong = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < items; i++) wrong |= object->data[i * (1 + width)] ^ width;
    return !wrong;
}

static bool read_pairs(Cursor *cursor, Object *object, Encoding encoding) {
    object->cols = 2;
    return read_tagged(cursor, object, encoding, 4);
}

static bool read_any(Cursor *cursor, Object *object) {
    if (PEEK(cursor, "\4")) return read_tagged(cursor, object, TAGGED_INT32, 4);
    if (!PEEK(cursor, "FV") && !PEEK(cursor, "DV")) return read_matrix(cursor, object);
    if (!read_vector(cursor, object)) return false;
    object->encoding = object->encoding == FLOAT32 ? FLOAT32_VECTOR : FLOAT64_VECTOR;
    return true;
}

/* Each row is a list of its own. */
static bool read_nested(Cursor *cursor, Object *object, Encoding encoding) {
    if (!read_count(cursor, &object->rows)) return false;
    Cursor ahead = *cursor;
    Object row = {.cols = words_of_item(encoding)};
    for (int64_t i = 0; i < object->rows; i++)
        if (!read_tagged(&ahead, &row, INT32, 4)) return false;
    return read_data(cursor, object, encoding, ahead.at - cursor->at);
}

static bool read_real(Cursor *cursor, Object *object) {
    if (ACCEPT(cursor, "\4")) return read_reals(cursor, object, FLOAT32);
    return ACCEPT(cursor, "\10") && read_reals(cursor, object, FLOAT64);
}

static bool read_blob(Cursor *cursor, Object *object) {
    if (!ACCEPT(cursor, "\x14\x11\x22\x20") || left(cursor) < 8) return false;
    object->rows = *(const any_i64 *)cursor->at;
    cursor->at += 8;
    return object->rows >= 0 && read_data(cursor, object, BYTES, object->rows);
}

/* The F of a false also begins the markers FM and FV, and the view may end before their blank. */
static bool read_bool(Cursor *cursor, Object *object) {
    if ((PEEK(cursor, "FM") || PEEK(cursor, "FV")) && (left(cursor) == 2 || cursor->at[2] == ' '))
        return false;
    return (PEEK(cursor, "T") || PEEK(cursor, "F")) && read_data(cursor, object, INT8, 1);
}

/* The header of an audio file or of an FST can begin like a line of text. */
static bool read_tokens(Cursor *cursor, Object *object) {
    if (PEEK(cursor, "RIFF") || PEEK(cursor, "RIFX") || PEEK(cursor, "NIST_1A")) return false;
    if (PEEK(cursor, "\xd6\xfd\xb2\x7e")) return false;
    *object = (Object){.encoding = BYTES, .cols = 1, .data = cursor->at};
    while (read_word(cursor)) {
        object->rows++;
        object->size = cursor->at - object->data;
        if (!ACCEPT(cursor, " ")) break;
    }
    return ACCEPT(cursor, "\n");
}

static bool read_number_line(Cursor *cursor, Object *object, Encoding encoding) {
    *object = (Object){.encoding = encoding, .rows = 1, .cols = 1, .size = size_of_number(encoding)};
    if (!(cursor->at = read_number(cursor->at, cursor->end, encoding, &object->number))) return false;
    return ACCEPT(cursor, " \n") || ACCEPT(cursor, "\n");
}

static bool read_text(Cursor *cursor, Form form, Object *object) {
    switch (form) {
    case FORM_TOKEN: return read_tokens(cursor, object) && object->rows == 1;
    case FORM_TOKEN_VECTOR: return read_tokens(cursor, object);
    case FORM_INT32: return read_number_line(cursor, object, INT32);
    case FORM_FLOAT: return read_number_line(cursor, object, FLOAT32);
    case FORM_DOUBLE: return read_number_line(cursor, object, FLOAT64);
    default: return false;
    }
}

static bool read_form(Cursor *cursor, Form form, Object *object) {
    if (!ACCEPT(cursor, "\0B")) return read_text(cursor, form, object);
    object->rows = object->cols = 1;
    switch (form) {
    case FORM_MATRIX: return read_matrix(cursor, object);
    case FORM_VECTOR: return read_vector(cursor, object);
    case FORM_INT32_VECTOR: return read_tagged(cursor, object, TAGGED_INT32, 4);
    case FORM_INT8_VECTOR: return read_tagged(cursor, object, INT8, 1);
    case FORM_INT32: return ACCEPT(cursor, "\4") && read_data(cursor, object, INT32, 4);
    case FORM_INT32_PAIRS: return read_pairs(cursor, object, INT32);
    case FORM_FLOAT_PAIRS: return read_pairs(cursor, object, FLOAT32);
    case FORM_RAGGED: return read_nested(cursor, object, RAGGED_INT32);
    case FORM_POSTERIOR: return read_nested(cursor, object, POSTERIOR);
    case FORM_FLOAT:
    case FORM_DOUBLE: return read_real(cursor, object);
    case FORM_BOOL: return read_bool(cursor, object);
    case FORM_BLOB: return read_blob(cursor, object);
    case FORM_ANY: return read_any(cursor, object);
    default: return false;
    }
}

/* No key begins with a size tag. If a tag follows, the object is a longer one of another kind. */
bool read_object(Cursor *cursor, Form form, Object *object) {
    return read_form(cursor, form, object) && !PEEK(cursor, "\1") && !PEEK(cursor, "\4");
}
