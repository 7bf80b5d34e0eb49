/* The power spectrum of LANES real frames at once, for any even size.
 *
 * Pairs of samples are taken as complex numbers, and go through a mixed-radix FFT of half the size. It works
 * in place, since 16 frames of 512 samples already fill a first-level cache, and leaves its bins out of
 * order. */
#pragma once

#include "fbank_vector.h"

typedef struct {
    Floats re, im;
} Complex;

typedef struct {
    int size;           /* In complex numbers. */
    int radices[32];    /* One for each pass, then 0. */
    const float *roots; /* As in FbankJob. */
    int *places;        /* Which vector holds the real part of each bin after the passes. */
    Complex *spare;     /* Room for one butterfly of any radix. */
} Fft;

static void plan_fft(Fft *fft) {
    int *radix = fft->radices, placed = 1;
    fft->places[0] = 0;
    for (int left = fft->size; left > 1; placed *= *radix++) {
        *radix = left % 8 == 0 && left != 16 ? 8 : left % 4 == 0 ? 4 : 2;
        while (left % *radix) ++*radix;
        left /= *radix;
        for (int digit = 1; digit < *radix; digit++)
            for (int k = 0; k < placed; k++)
                fft->places[digit * placed + k] = fft->places[k] + 2 * digit * left;
    }
    *radix = 0;
}

INLINE Complex plus(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
INLINE Complex minus(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
INLINE Complex times_minus_i(Complex a) { return (Complex){a.im, -a.re}; }
INLINE Complex scaled(Complex a, float factor) { return (Complex){a.re * factor, a.im * factor}; }
INLINE Floats norm(Complex a) { return fused(a.re, a.re, a.im * a.im); }

INLINE Complex plus_scaled(Complex a, Complex b, float factor) {
    return (Complex){add_scaled(a.re, b.re, factor), add_scaled(a.im, b.im, factor)};
}

INLINE Complex rotated(Complex a, const float *root) {
    return (Complex){add_scaled(-(a.im * root[1]), a.re, root[0]), add_scaled(a.re * root[1], a.im, root[0])};
}

INLINE void sum_and_difference(Complex a, Complex b, Complex *sum, Complex *difference) {
    *sum = plus(a, b);
    *difference = minus(a, b);
}

INLINE void dft4(Complex v[4]) {
    Complex even = plus(v[0], v[2]), odd = plus(v[1], v[3]);
    sum_and_difference(minus(v[0], v[2]), times_minus_i(minus(v[1], v[3])), &v[1], &v[3]);
    sum_and_difference(even, odd, &v[0], &v[2]);
}

INLINE void dft5(Complex v[5]) {
    const float cos1 = 0.30901699f, cos2 = -0.80901699f, sin1 = 0.95105652f, sin2 = 0.58778525f;
    Complex outer = plus(v[1], v[4]), outer_gap = times_minus_i(minus(v[1], v[4]));
    Complex inner = plus(v[2], v[3]), inner_gap = times_minus_i(minus(v[2], v[3]));
    sum_and_difference(plus_scaled(plus_scaled(v[0], outer, cos1), inner, cos2),
                       plus_scaled(scaled(outer_gap, sin1), inner_gap, sin2), &v[1], &v[4]);
    sum_and_difference(plus_scaled(plus_scaled(v[0], outer, cos2), inner, cos1),
                       plus_scaled(scaled(outer_gap, sin2), inner_gap, -sin1), &v[2], &v[3]);
    v[0] = plus(v[0], plus(outer, inner));
}

INLINE void dft8(Complex v[8]) {
    const float sqrt_half = 0.70710678f;
    Complex even[4] = {v[0], v[2], v[4], v[6]}, odd[4] = {v[1], v[3], v[5], v[7]};
    dft4(even);
    dft4(odd);
    sum_and_difference(even[0], odd[0], &v[0], &v[4]);
    sum_and_difference(even[2], times_minus_i(odd[2]), &v[2], &v[6]);
    Complex first = plus(odd[1], times_minus_i(odd[1])), third = minus(times_minus_i(odd[3]), odd[3]);
    v[1] = plus_scaled(even[1], first, sqrt_half);
    v[5] = plus_scaled(even[1], first, -sqrt_half);
    v[3] = plus_scaled(even[3], third, sqrt_half);
    v[7] = plus_scaled(even[3], third, -sqrt_half);
}

/* Splits each transform of `span` points into `radix` shorter ones. `radix` is a constant: 2, 4, 5 or 8. */
INLINE void pass(const Fft *fft, Complex *data, int span, int radix) {
    const ptrdiff_t stride = span / radix, root_step = 4 * (fft->size / span);
    const float *roots = fft->roots;
    for (Complex *end = data + fft->size; data < end; data += span)
        for (ptrdiff_t j = 0; j < stride; j++) {
            Complex v[8];
            UNROLLED for (int k = 0; k < radix; k++) v[k] = data[j + k * stride];
            if (radix == 2) sum_and_difference(v[0], v[1], &v[0], &v[1]);
            if (radix == 4) dft4(v);
            if (radix == 5) dft5(v);
            if (radix == 8) dft8(v);
            data[j] = v[0];
            UNROLLED for (int k = 1; k < radix; k++)
                data[j + k * stride] = stride > 1 ? rotated(v[k], roots + j * k * root_step) : v[k];
        }
}

/* The same for any radix, by the definition of the transform. */
INLINE void plain_pass(const Fft *fft, Complex *data, int span, int radix) {
    const int stride = span / radix, root_step = 4 * (fft->size / span);
    for (Complex *end = data + fft->size; data < end; data += span)
        for (int j = 0; j < stride; j++) {
            for (int k = 0; k < radix; k++) fft->spare[k] = data[j + k * stride];
            for (int k = 0; k < radix; k++) {
                Complex sum = fft->spare[0];
                for (int i = 1, turn = k; i < radix; i++, turn += turn + k < radix ? k : k - radix)
                    sum = plus(sum, rotated(fft->spare[i], fft->roots + turn * stride * root_step));
                data[j + k * stride] = rotated(sum, fft->roots + j * k * root_step);
            }
        }
}

/* Gives four times the power of each bin from 0 to `size`, and destroys x. `power` may be the spare room. */
INLINE void power_spectrum(const Fft *fft, Floats *x, Floats *power) {
    const int size = fft->size, *places = fft->places;
    const float *roots = fft->roots;
    int span = size;
    for (const int *radix = fft->radices; *radix; span /= *radix++) switch (*radix) {
        case 2: pass(fft, (Complex *)x, span, 2); break;
        case 4: pass(fft, (Complex *)x, span, 4); break;
        case 5: pass(fft, (Complex *)x, span, 5); break;
        case 8: pass(fft, (Complex *)x, span, 8); break;
        default: plain_pass(fft, (Complex *)x, span, *radix);
        }
    /* Bins k and size - k together give the spectra of the even and of the odd samples. */
    Floats zero = 2 * (x[0] + x[1]), nyquist = 2 * (x[0] - x[1]);
    power[0] = zero * zero;
    power[size] = nyquist * nyquist;
    for (ptrdiff_t k = 1; k <= size / 2; k++) {
        const Floats *low = x + places[k], *high = x + places[size - k];
        Complex even = {low[0] + high[0], low[1] - high[1]};
        Complex odd = rotated((Complex){low[1] + high[1], high[0] - low[0]}, roots + 2 * k);
        power[k] = norm(plus(even, odd));
        power[size - k] = norm(minus(even, odd));
    }
}
