/* Filterbanks and MFCCs. fbank.c checks a call; fbank_lanes.h does the work, and fbank_4.c, fbank_8.c and
 * fbank_16.c each build it for one width of vector. filterbank.py explains the settings. */
#pragma once

#include "kernels.h"

#include <stddef.h>

typedef enum { MIRROR, REFLECT, SILENCE } Edges;
typedef enum { LINEAR, FLOORED_LOG, SHIFTED_LOG } Scale;
typedef enum { NO_ENERGY, ENERGY_FIRST, ENERGY_LAST } Energy;

/* A filter has a weight for each of `count` bins of the spectrum. */
typedef struct {
    int32_t first, count;
} Filter;

typedef struct {
    const void *samples;
    int64_t sample_count, frame_count;
    int is_int16;
    float gain, dither;
    uint64_t seed;
    float *out;

    int length, shift, start, edges, remove_dc;
    float preemphasis;
    const float *window;

    int fft_size, magnitude;
    const float *roots; /* The real and imaginary parts of exp(-2 pi i k / fft_size), for each k. */

    int filter_count, scale;
    const Filter *filters;
    const float *weights;
    float floor;

    int dct_rows, energy, raw_energy, dim;
    const float *dct; /* NULL for a filterbank. */
    float energy_floor;
} FbankJob;

typedef enum { FBANK_DONE, FBANK_DECLINED, FBANK_NO_MEMORY } FbankOutcome;

FbankOutcome fbank_4(const FbankJob *job), fbank_8(const FbankJob *job), fbank_16(const FbankJob *job);
