/* Vectors of LANES floats. The including file defines LANES, TARGET and FUSED.
 *
 * Every fused multiply-add is written out, and the compiler adds none, so 8 and 16 lanes give the same bits.
 */
#pragma once

#define INLINE static inline __attribute__((always_inline)) TARGET
/* Unrolling a loop of constant length lets its arrays live in registers. */
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define UNROLLED _Pragma("GCC unroll 16")
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Ints){__VA_ARGS__})
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));

INLINE Floats splat(float value) { return value - (Floats){0}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return FUSED(a, b, c); }
INLINE Floats add_scaled(Floats sum, Floats value, float factor) { return fused(value, splat(factor), sum); }

INLINE Floats at_least(Floats values, float floor) {
    Ints low = values < splat(floor);
    return (Floats)((low & (Ints)splat(floor)) | (~low & (Ints)values));
}

/* For positive normal x = 2^e m, with m between sqrt(1/2) and sqrt(2), ln m = 2 atanh((m - 1) / (m + 1)).
 * Four terms of that series are within 3e-8. */
INLINE Floats logarithm(Floats x) {
    const int32_t sqrt_half = 0x3f3504f3;
    Ints bits = (Ints)((Words)x - sqrt_half);
    Floats m = (Floats)((bits & 0x7fffff) + sqrt_half), s = (m - 1) / (m + 1), square = s * s;
    Floats series = add_scaled(splat(2.f / 5), square, 2.f / 7);
    series = fused(fused(series, square, splat(2.f / 3)), square, splat(2));
    return add_scaled(series * s, to_floats(bits >> 23), 0.69314718f);
}

/* Indices that interleave two vectors: by floats within each 128-bit block, and by whole blocks. */
#define ZIP(i) i, i + LANES, i + 1, i + 1 + LANES
#define BLOCK(i) i, i + 1, i + 2, i + 3
#if LANES == 4
#define ZIP_FLOATS(half) ZIP(2 * half)
#define ZIP_BLOCKS(half) BLOCK(0)
#elif LANES == 8
#define ZIP_FLOATS(half) ZIP(2 * half), ZIP(2 * half + 4)
#define ZIP_BLOCKS(half) BLOCK(4 * half), BLOCK(4 * half + 8)
#else
#define ZIP_FLOATS(half) ZIP(2 * half), ZIP(2 * half + 4), ZIP(2 * half + 8), ZIP(2 * half + 12)
#define ZIP_BLOCKS(half) BLOCK(8 * half), BLOCK(8 * half + 16), BLOCK(8 * half + 4), BLOCK(8 * half + 20)
#endif

/* Interleaving the first half of n rows with the second, log2(n) times, transposes them. That is done to each
 * square of 4 x 4 floats, and then to the squares themselves. */
INLINE void transpose(Floats rows[LANES]) {
    Floats old[LANES];
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int i = 0; i < LANES; i++) old[i] = rows[i];
        UNROLLED for (int i = 0; i < LANES; i += 2) {
            int from = i / 4 * 4 + i % 4 / 2;
            rows[i] = SHUFFLE(old[from], old[from + 2], ZIP_FLOATS(0));
            rows[i + 1] = SHUFFLE(old[from], old[from + 2], ZIP_FLOATS(1));
        }
    }
    UNROLLED for (int round = 0; round < LANES / 8; round++) {
        UNROLLED for (int i = 0; i < LANES; i++) old[i] = rows[i];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            int to = i / 4 * 8 + i % 4;
            rows[to] = SHUFFLE(old[i], old[i + LANES / 2], ZIP_BLOCKS(0));
            rows[to + 4] = SHUFFLE(old[i], old[i + LANES / 2], ZIP_BLOCKS(1));
        }
    }
}
