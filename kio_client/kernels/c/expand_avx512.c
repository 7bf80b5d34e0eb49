/* Decodes CM with AVX-512, in tiles of 64 rows and 16 columns.
 *
 * The lanes run down a column, so they share its anchors. The top segment needs double precision, and its 63
 * values fit in four registers, so they are computed once and looked up. The floats are transposed last. */
#include "compressed.h"

#ifndef __x86_64__
bool expand_columns_avx512(Header Py_UNUSED(header), const uint8_t *Py_UNUSED(body),
                           any_f32 *Py_UNUSED(out)) {
    return false;
}
#else
#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f,fma"), flatten))
#define UNROLLED _Pragma("GCC unroll 16")

enum { LANES = 16, SQUARES = 4, TILE_ROWS = SQUARES * LANES, BAND_TILES = 8 };

typedef struct {
    Anchors anchors[LANES];
    /* For each column, the values of the codes from 192 on. The first is not used. */
    __m512 tops[LANES][4];
} Strip;

AVX512 static inline void prepare(Strip *strip, Header header, const any_u16 *marks) {
    for (int col = 0; col < LANES; col++) {
        Anchors anchors = strip->anchors[col] = anchors_of(header, marks + 4 * col);
        any_f32 *top = (any_f32 *)strip->tops[col];
        for (int step = 0; step < 64; step++) top[step] = interpolate(anchors.at + 2, step, 63);
    }
}

/* expand_avx2.c explains why a fused multiply-add is exact when `steps` is a power of two. */
AVX512 static inline __m512 interpolate_lanes(const float *ends, __m512 step, float steps) {
    return _mm512_fmadd_ps((ends[1] - ends[0]) * step, _mm512_set1_ps(1 / steps), _mm512_set1_ps(ends[0]));
}

AVX512 static inline __m512 values_of(const Anchors *anchors, const __m512 top[4], const uint8_t *stored) {
    __m512i codes = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)stored));
    __m512 steps = _mm512_cvtepi32_ps(codes);
    __m512 segments[] = {
        interpolate_lanes(anchors->at + 1, steps - 64, 128),
        _mm512_permutex2var_ps(top[0], codes, top[1]),
        _mm512_permutex2var_ps(top[2], codes, top[3]),
    };
    __m512 values = interpolate_lanes(anchors->at, steps, 64);
    const int below[] = {64, 192, 223};
    for (int k = 0; k < 3; k++)
        values = _mm512_mask_mov_ps(values, _mm512_cmpgt_epi32_mask(codes, _mm512_set1_epi32(below[k])),
                                    segments[k]);
    return values;
}

/* Two rounds transpose each block of 4 x 4 floats, and two more transpose the blocks. */
AVX512 static inline void store_transposed(const __m512 square[LANES], any_f32 *out, size_t cols) {
    __m512 v[LANES], mixed[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) v[i] = square[i];
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int i = 0; i < 16; i += 4) UNROLLED for (int k = 0; k < 2; k++) {
            mixed[i + 2 * k] = _mm512_unpacklo_ps(v[i + k], v[i + k + 2]);
            mixed[i + 2 * k + 1] = _mm512_unpackhi_ps(v[i + k], v[i + k + 2]);
        }
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = mixed[i];
    }
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int i = 0; i < 4; i++) UNROLLED for (int k = 0; k < 2; k++) {
            mixed[i + 4 * k] = _mm512_shuffle_f32x4(v[i + 8 * k], v[i + 8 * k + 4], 0x88);
            mixed[i + 4 * k + 8] = _mm512_shuffle_f32x4(v[i + 8 * k], v[i + 8 * k + 4], 0xdd);
        }
        UNROLLED for (int i = 0; i < LANES; i++) v[i] = mixed[i];
    }
    UNROLLED for (int row = 0; row < LANES; row++) _mm512_storeu_ps(out + row * cols, v[row]);
}

/* A tile's worth of memory at `soon` is fetched meanwhile, as are the codes of a later tile. */
AVX512 static inline void expand_tile(const Strip *strip, const uint8_t *codes, size_t rows, size_t cols,
                                      any_f32 *out, const any_f32 *soon) {
    __m512 squares[SQUARES][LANES];
    for (int col = 0; col < LANES; col++, codes += rows) {
        __builtin_prefetch(codes + 2 * TILE_ROWS);
        for (int k = 0; k < SQUARES; k++) {
            __builtin_prefetch(soon + col * TILE_ROWS + k * LANES, 1);
            squares[k][col] = values_of(&strip->anchors[col], strip->tops[col], codes + k * LANES);
        }
    }
    for (int k = 0; k < SQUARES; k++) store_transposed(squares[k], out + k * LANES * cols, cols);
}

/* The tiles are taken in the order of expand_columns_avx2. */
AVX512 bool expand_columns_avx512(Header header, const uint8_t *body, any_f32 *out) {
    size_t rows = header.rows, cols = header.cols;
    if (rows < TILE_ROWS || cols < LANES) return false;
    const uint8_t *codes = body + 8 * cols;
    for (size_t next_col = 0; next_col < cols;) {
        Strip strips[BAND_TILES];
        size_t lefts[BAND_TILES], tiles = 0;
        for (; tiles < BAND_TILES && next_col < cols; tiles++, next_col += LANES) {
            lefts[tiles] = MIN(next_col, cols - LANES);
            prepare(&strips[tiles], header, (const any_u16 *)body + 4 * lefts[tiles]);
        }
        for (size_t row = 0; row < rows; row += TILE_ROWS) {
            size_t top = MIN(row, rows - TILE_ROWS);
            const any_f32 *next_rows = out + MIN(top + TILE_ROWS, rows - TILE_ROWS) * cols;
            for (size_t i = 0; i < tiles; i++)
                expand_tile(&strips[i], codes + lefts[i] * rows + top, rows, cols,
                            out + top * cols + lefts[i], next_rows + lefts[i] * TILE_ROWS);
        }
    }
    return true;
}
#endif
