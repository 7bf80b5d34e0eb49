/* The filterbank, with one frame in each lane of a vector.
 *
 * A block of LANES frames is transposed in, so that x[i] holds sample i of each. Every step from there to the
 * features is scalar code on vectors, and no lane sees another. The features are transposed out. */
#pragma once

#include "fbank_fft.h"

/* Samples are read in whole tiles, so a frame's last tile reaches past its end. */
INLINE int in_tiles(int count) { return (count + 2 * LANES - 1) / (2 * LANES) * (2 * LANES); }

INLINE float sample_at(const FbankJob *job, int64_t i) {
    return job->is_int16 ? ((const int16_t *)job->samples)[i] : ((const float *)job->samples)[i];
}

/* What stands at position i, outside the signal, when the signal is folded at its ends. */
INLINE float folded_sample(const FbankJob *job, int64_t i) {
    int64_t repeats = job->edges == MIRROR, period = MAX(2 * (job->sample_count - 1 + repeats), 1);
    i = (i < 0 ? -i - repeats : i) % period;
    return sample_at(job, i < job->sample_count ? i : period - repeats - i);
}

/* Copies `count` samples from `start` on, some of which may lie outside the signal. */
INLINE void copy_with_edges(const FbankJob *job, int64_t start, int count, float *restrict to) {
    const int before = MIN(MAX(-start, 0), count),
              inside = MIN(MAX(job->sample_count - start, before), count);
    for (int i = 0; i < before; i++) to[i] = job->edges == SILENCE ? 0 : folded_sample(job, start + i);
    for (int i = before; i < inside; i++) to[i] = sample_at(job, start + i);
    if (job->edges != SILENCE)
        for (int i = inside; i < count; i++) to[i] = folded_sample(job, start + i);
    else if (inside < count) {
        /* Pre-emphasis turns this decay into zeros. */
        float tail = sample_at(job, job->sample_count - 1);
        for (int64_t i = job->sample_count - start; i < count; i++) {
            tail *= job->preemphasis;
            if (i >= 0) to[i] = tail;
        }
    }
}

/* Two int16 samples cross the transposition as one float. */
INLINE void load_frames(const void *samples, bool is_int16, int length, ptrdiff_t shift, Floats *x) {
    const ptrdiff_t width = is_int16 ? 2 : 4;
    for (ptrdiff_t i = 0; i < length; i += 4 * LANES / width) {
        Floats tile[LANES];
        const char *row = (const char *)samples + i * width;
        UNROLLED for (int lane = 0; lane < LANES; lane++, row += shift * width)
            memcpy(&tile[lane], row, sizeof *tile);
        transpose(tile);
        UNROLLED for (int j = 0; j < LANES; j++) {
            if (is_int16) {
                x[i + 2 * j] = to_floats((Ints)((Words)tile[j] << 16) >> 16);
                x[i + 2 * j + 1] = to_floats((Ints)tile[j] >> 16);
            } else
                x[i + j] = tile[j];
        }
    }
}

INLINE Words scrambled(Words bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

/* The noise is a function of the seed, the frame and the sample: the sum of the four bytes of their hash. */
INLINE void add_dither(const FbankJob *job, int64_t first_frame, Floats *x) {
    const float factor = job->dither / job->gain / 147.80054f; /* The deviation of such a sum. */
    Words key = {0};
    for (int lane = 0; lane < LANES; lane++) key[lane] = first_frame + lane;
    key = scrambled(scrambled(key ^ (uint32_t)job->seed) + (uint32_t)(job->seed >> 32));
    for (int i = 0, length = job->length; i < length; i++) {
        Words bits = scrambled(key += 0x9e3779b9), pairs = (bits & 0xff00ff) + (bits >> 8 & 0xff00ff);
        x[i] = add_scaled(x[i], to_floats((Ints)((pairs & 0xffff) + (pairs >> 16)) - 510), factor);
    }
}

INLINE Floats mean_of(const Floats *x, int length) {
    Floats sums[4] = {0};
    ptrdiff_t i = 0;
    for (; i + 4 <= length; i += 4)
        UNROLLED for (int j = 0; j < 4; j++) sums[j] += x[i + j];
    for (; i < length; i++) sums[0] += x[i];
    return (sums[0] + sums[1] + sums[2] + sums[3]) / (float)length;
}

INLINE Floats energy_of(const Floats *x, int length, Floats mean) {
    Floats sum = {0};
    for (int i = 0; i < length; i++) sum = fused(x[i] - mean, x[i] - mean, sum);
    return sum;
}

/* Removes the mean, pre-emphasises, applies the window and pads. Returns the energy, if that is wanted. */
INLINE Floats window_frames(const FbankJob *job, Floats *x) {
    const int length = job->length, fft_size = job->fft_size;
    const float *window = job->window, preemphasis = job->preemphasis;
    Floats mean = job->remove_dc ? mean_of(x, length) : splat(0), previous = x[0] - mean, energy = {0};
    if (job->energy && job->raw_energy) energy = energy_of(x, length, mean);
#pragma GCC unroll 4
    for (int i = 0; i < length; i++) {
        Floats current = x[i] - mean;
        x[i] = add_scaled(current, previous, -preemphasis) * window[i];
        previous = current;
    }
    for (ptrdiff_t i = length; i < fft_size; i++) x[i] = splat(0);
    if (job->energy && !job->raw_energy) energy = energy_of(x, length, splat(0));
    return energy * (job->gain * job->gain);
}

/* Returns the sum of the filters' outputs, which is finite only if each of them is. */
INLINE Floats apply_filters(const FbankJob *job, Floats *power, Floats *mel) {
    const float *weight = job->weights, gain = job->magnitude ? job->gain / 2 : job->gain * job->gain / 4;
    if (job->magnitude)
        for (int k = 0; k <= job->fft_size / 2; k++)
            for (int lane = 0; lane < LANES; lane++) power[k][lane] = sqrtf(power[k][lane]);
    Floats total = {0};
    for (int i = 0; i < job->filter_count; i++) {
        const Floats *bin = power + job->filters[i].first, *end = bin + job->filters[i].count;
        Floats sum = {0};
        while (bin < end) sum = add_scaled(sum, *bin++, *weight++);
        total += mel[i] = sum * gain;
    }
    return total;
}

INLINE void take_logs(const FbankJob *job, Floats *mel) {
    const float floor = job->floor, shift = job->scale == SHIFTED_LOG ? floor : 0;
    for (int i = 0, count = job->filter_count; i < count; i++)
        mel[i] = logarithm(at_least(mel[i] + shift, floor));
}

INLINE void apply_dct(const FbankJob *job, const Floats *mel, Floats *cepstra) {
    const float *factor = job->dct;
    for (int row = 0; row < job->dct_rows; row++) {
        Floats sum = {0};
        for (int i = 0; i < job->filter_count; i++) sum = add_scaled(sum, mel[i], *factor++);
        cepstra[row] = sum;
    }
}

INLINE void store_frames(const Floats *features, ptrdiff_t dim, int frames, float *out) {
    for (ptrdiff_t i = 0; i < dim; i += LANES) {
        Floats tile[LANES];
        UNROLLED for (int j = 0; j < LANES; j++) tile[j] = features[i + j];
        transpose(tile);
        if (frames == LANES && i + LANES <= dim)
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                memcpy(out + lane * dim + i, &tile[lane], sizeof *tile);
        else
            for (int lane = 0; lane < frames; lane++)
                for (int j = 0; j < MIN(LANES, dim - i); j++) out[lane * dim + i + j] = tile[lane][j];
    }
}

/* Samples and batches are seldom in a cache, and a transposition strides too widely for the processor to
 * fetch ahead by itself. */
INLINE void prefetch(const void *array, int64_t item_size, int64_t first, int64_t end) {
    for (int64_t i = MAX(first, 0) * item_size; i < end * item_size; i += 64)
        __builtin_prefetch((const char *)array + i, 0, 2);
}

TARGET FbankOutcome FBANK(const FbankJob *given) {
    const FbankJob copy = *given, *job = &copy; /* No store can change a copy, so it may stay in registers. */
    const int size = in_tiles(job->fft_size), columns = in_tiles(job->dim);
    const int reach = (LANES - 1) * job->shift + in_tiles(job->length);
    const size_t vectors = 2 * size + columns + job->filter_count + (reach + size + 1) / LANES + 1;
    Floats *x = aligned_alloc(sizeof(Floats), vectors * sizeof(Floats));
    if (!x) return FBANK_NO_MEMORY;
    Floats *features = x + size, *mel = features + columns, *spare = mel + job->filter_count;
    float *edge = (float *)(spare + size);
    Fft fft = {job->fft_size / 2, .roots = job->roots, .places = (int *)(edge + reach),
               .spare = (Complex *)spare};
    plan_fft(&fft);
    memset(features, 0, columns * sizeof(Floats));
    Floats *body = features + (job->energy == ENERGY_FIRST), faults = {0};
    if (!job->dct) mel = body;

    for (int64_t first = 0; first < job->frame_count; first += LANES) {
        const int frames = MIN(LANES, job->frame_count - first);
        const int64_t start = job->start + first * job->shift;
        const bool inside = frames == LANES && start >= 0 && start + reach <= job->sample_count;
        if (!inside) {
            const int needed = (frames - 1) * job->shift + job->length;
            copy_with_edges(job, start, needed, edge);
            memset(edge + needed, 0, (reach - needed) * sizeof *edge);
        }
        if (inside && job->is_int16)
            load_frames((const int16_t *)job->samples + start, true, job->length, job->shift, x);
        else
            load_frames(inside ? (const float *)job->samples + start : edge, false, job->length, job->shift,
                        x);
        prefetch(job->samples, job->is_int16 ? 2 : 4, start + reach,
                 MIN(start + reach + LANES * job->shift, job->sample_count));
        if (job->dither) add_dither(job, first, x);
        Floats energy = window_frames(job, x);
        prefetch(job->out, sizeof(float), first * job->dim, (first + frames) * job->dim);
        power_spectrum(&fft, x, spare);
        faults += (apply_filters(job, spare, mel) + energy) * 0;
        if (job->scale != LINEAR) take_logs(job, mel);
        apply_dct(job, mel, body);
        if (job->energy)
            features[job->energy == ENERGY_FIRST ? 0 : job->dim - 1] =
                logarithm(at_least(energy, job->energy_floor));
        store_frames(features, job->dim, frames, job->out + first * job->dim);
    }
    free(x);
    for (int lane = 0; lane < LANES; lane++)
        if (faults[lane] != 0) return FBANK_DECLINED;
    return FBANK_DONE;
}
