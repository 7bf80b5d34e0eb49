/* Decodes CM with AVX2, in tiles of 32 rows and 8 columns.
 *
 * A tile's codes are transposed while they are still bytes. Each lane then stays on one column, and computes
 * its value in all three segments and keeps one, which is faster than looking it up in a table. */
#include "compressed.h"

#ifndef __x86_64__
bool expand_columns_avx2(Header Py_UNUSED(header), const uint8_t *Py_UNUSED(body), any_f32 *Py_UNUSED(out)) {
    return false;
}
#else
#include <immintrin.h>

enum { TILE_ROWS = 32, TILE_COLS = 8, BAND_TILES = 32 };

/* For each segment, where it starts and how far it rises, in eight columns. */
typedef struct {
    __m256 start[3], rise[3];
} Segments;

AVX2 static inline Segments segments_of(Header header, const any_u16 *marks) {
    Segments segments;
    for (int lane = 0; lane < TILE_COLS; lane++) {
        Anchors anchors = anchors_of(header, marks + 4 * lane);
        for (int k = 0; k < 3; k++) {
            segments.start[k][lane] = anchors.at[k];
            segments.rise[k][lane] = anchors.at[k + 1] - anchors.at[k];
        }
    }
    return segments;
}

/* Gives each row's eight codes as one word. */
AVX2 static inline void transpose(const uint8_t *codes, size_t rows, uint64_t words[TILE_ROWS]) {
    __m256i v[8], mixed[8];
    for (int col = 0; col < 8; col++) v[col] = _mm256_loadu_si256((const __m256i_u *)(codes + col * rows));
    /* A matrix has more columns than the processor follows streams. */
    for (int col = 0; col < 8; col++) __builtin_prefetch(codes + col * rows + 3 * TILE_ROWS);
    /* Three perfect shuffles transpose each 128-bit half. */
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 4; i++) {
            mixed[2 * i] = _mm256_unpacklo_epi8(v[i], v[i + 4]);
            mixed[2 * i + 1] = _mm256_unpackhi_epi8(v[i], v[i + 4]);
        }
        for (int i = 0; i < 8; i++) v[i] = mixed[i];
    }
    for (int i = 0; i < 8; i++) {
        _mm_storeu_si128((__m128i_u *)(words + 2 * i), _mm256_castsi256_si128(v[i]));
        _mm_storeu_si128((__m128i_u *)(words + 2 * i + 16), _mm256_extracti128_si256(v[i], 1));
    }
}

/* Kaldi adds rise / steps to start in double precision. If steps is a power of two the quotient is exact, and
 * rounding a sum of two floats to double and then to float is the same as rounding it once, as this does. */
AVX2 static inline __m256 add_exact_share(__m256 start, __m256 rise, float steps) {
    return _mm256_fmadd_ps(rise, _mm256_set1_ps(1 / steps), start);
}

/* Three short passes overlap in the processor far better than one long one does. A tile's worth of memory at
 * `soon` is fetched meanwhile, since the processor does not foresee writes in this order. */
AVX2 static inline void expand_tile(Segments s, const uint8_t *stored, size_t rows, size_t cols,
                                    any_f32 *out, const any_f32 *soon) {
    uint64_t words[TILE_ROWS];
    __m256 codes[TILE_ROWS], highs[TILE_ROWS];
    transpose(stored, rows, words);
    for (int row = 0; row < TILE_ROWS; row++) {
        codes[row] =
            _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)(words + row))));
        highs[row] = s.rise[2] * (codes[row] - 192);
    }
    /* A 63rd is inexact, so the top segment does need doubles. */
    __m128 *starts = (__m128 *)&s.start[2], *halves = (__m128 *)highs;
    for (int i = 0; i < 2 * TILE_ROWS; i += 2)
        for (int k = 0; k < 2; k++)
            halves[i + k] =
                _mm256_cvtpd_ps(_mm256_cvtps_pd(starts[k]) + _mm256_cvtps_pd(halves[i + k]) * (1.0 / 63));
    for (int row = 0; row < TILE_ROWS; row++, out += cols) {
        if (row % 2 == 0) __builtin_prefetch(soon + row * TILE_COLS, 1);
        __m256 code = codes[row];
        __m256 low = add_exact_share(s.start[0], s.rise[0] * code, 64);
        __m256 middle = add_exact_share(s.start[1], s.rise[1] * (code - 64), 128);
        /* A blend reads only the sign of its last argument. */
        *(__m256_u *)out = _mm256_blendv_ps(_mm256_blendv_ps(low, middle, 64 - code), highs[row], 192 - code);
    }
}

AVX2 bool expand_columns_avx2(Header header, const uint8_t *body, any_f32 *out) {
    size_t rows = header.rows, cols = header.cols;
    if (rows < TILE_ROWS || cols < TILE_COLS) return false;
    const any_u16 *marks = (const any_u16 *)body;
    const uint8_t *codes = body + 8 * cols;
    /* Within a band of columns the output is written from top to bottom, so each cache line is filled at
     * once. The last tile in each direction overlaps the one before it. */
    for (size_t next_col = 0; next_col < cols;) {
        Segments segments[BAND_TILES];
        size_t lefts[BAND_TILES], tiles = 0;
        for (; tiles < BAND_TILES && next_col < cols; tiles++, next_col += TILE_COLS) {
            lefts[tiles] = MIN(next_col, cols - TILE_COLS);
            segments[tiles] = segments_of(header, marks + 4 * lefts[tiles]);
        }
        for (size_t row = 0; row < rows; row += TILE_ROWS) {
            size_t top = MIN(row, rows - TILE_ROWS);
            const any_f32 *next_rows = out + MIN(top + TILE_ROWS, rows - TILE_ROWS) * cols;
            for (size_t i = 0; i < tiles; i++)
                expand_tile(segments[i], codes + lefts[i] * rows + top, rows, cols,
                            out + top * cols + lefts[i], next_rows + lefts[i] * TILE_ROWS);
        }
    }
    return true;
}
#endif
