/* Recognises one object of an archive. */
#pragma once

#include "decimal.h"

/* As in scan.py. */
typedef enum {
    FORM_MATRIX = 1,
    FORM_VECTOR,
    FORM_INT32_VECTOR,
    FORM_INT32,
    FORM_FLOAT,
    FORM_BOOL,
    FORM_INT8_VECTOR,
    FORM_BLOB,
    FORM_TOKEN,
    FORM_TOKEN_VECTOR,
    FORM_DOUBLE,
    FORM_INT32_PAIRS,
    FORM_FLOAT_PAIRS,
    FORM_RAGGED,
    FORM_POSTERIOR,
    FORM_ANY,
} Form;

/* The bytes that are yet to be read. */
typedef struct {
    const uint8_t *at, *end;
    size_t unseen; /* the bytes of the input after `end`, where a payload may lie that is not read */
} Cursor;

typedef struct {
    Encoding encoding;
    int64_t rows, cols;
    const uint8_t *data; /* as stored: a bool is still a letter, and items still have their tags */
    size_t size;
    Number number; /* in place of `data`, which is then NULL, if it was stored as text */
} Object;

/* Of a nested list: how many 4-byte words make an item. */
static inline int words_of_item(Encoding encoding) { return encoding == POSTERIOR ? 2 : 1; }

/* Each moves the cursor past what it read. After a false, the position of the cursor is undefined. */
bool read_key(Cursor *cursor);
bool read_object(Cursor *cursor, Form form, Object *object);
