/* The layout of Kaldi's compressed matrices. Every operation on them has the precision that it has in
 * Kaldi, so that the results have the same bits.
 *
 * After the header, CM2 and CM3 have a code for each value, row by row. CM has four marks for each column,
 * and then its codes, column by column. The marks stand for four anchors, which cut the column's range into
 * segments of 64, 128 and 63 steps. */
#pragma once

#include "kernels.h"

typedef struct {
    float at[4];
} Anchors;

static inline Anchors anchors_of(Header header, const any_u16 *marks) {
    Anchors anchors;
    for (int k = 0; k < 4; k++) anchors.at[k] = header.lo + header.span * 1.52590218966964e-05f * marks[k];
    return anchors;
}

static inline float interpolate(const float *ends, int step, int steps) {
    return ends[0] + (ends[1] - ends[0]) * step * (1.0 / steps);
}

static inline float value_of(const Anchors *anchors, int code) {
    if (code <= 64) return interpolate(anchors->at, code, 64);
    if (code <= 192) return interpolate(anchors->at + 1, code - 64, 128);
    return interpolate(anchors->at + 2, code - 192, 63);
}

/* Whether `data` is a whole compressed matrix of this shape. If so, `header` gets a copy of its header, which
 * no other thread can change while the GIL is released. */
bool check_compressed(Py_ssize_t encoding, const Py_buffer *data, Py_ssize_t rows, Py_ssize_t cols,
                      Header *header);

/* `body` is what follows the header. */
void expand(Encoding encoding, Header header, const uint8_t *body, any_f32 *out);

/* Each returns false, with nothing done, if the matrix is too small for it or the machine is no x86. */
bool expand_columns_avx2(Header header, const uint8_t *body, any_f32 *out);
bool expand_columns_avx512(Header header, const uint8_t *body, any_f32 *out);
