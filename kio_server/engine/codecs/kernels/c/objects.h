/* Recognises one plain object of an archive. */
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
} Form;

/* The bytes that are yet to be read. */
typedef struct {
    const uint8_t *at, *end;
    size_t unseen; /* how many follow `end`, for a payload that need only be there */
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

/* Each moves the cursor past what it names, or returns false and leaves the cursor anywhere. */
bool read_key(Cursor *cursor);
bool read_object(Cursor *cursor, Form form, Object *object);
