/* Recognises one plain object of an archive. */
#pragma once

#include "kernels.h"

/* As in _scan.py. */
typedef enum {
    FORM_MATRIX = 1,
    FORM_VECTOR,
    FORM_INT32_VECTOR,
    FORM_INT32,
    FORM_REAL,
    FORM_BOOL,
    FORM_INT8_VECTOR,
    FORM_BLOB,
    FORM_TOKEN,
    FORM_TOKEN_VECTOR,
} Form;

/* The bytes that are yet to be read. */
typedef struct {
    const uint8_t *at, *end;
} Cursor;

typedef struct {
    Encoding encoding;
    int64_t rows, cols;
    const uint8_t *data; /* as stored: a bool is still a letter, and an int8 still has its tag */
    size_t size;
} Object;

/* Each moves the cursor past what it names. If that is not there it returns false, with the cursor anywhere.
 */
bool read_key(Cursor *cursor);
bool read_object(Cursor *cursor, Form form, Object *object);
