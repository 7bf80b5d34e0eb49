/* Checks a call of the filterbank, and runs it on the widest vectors that are allowed. */
#include "fbank.h"

enum { SAMPLES, OUT, WINDOW, ROOTS, FILTERS, WEIGHTS, DCT, BUFFER_COUNT };

/* No size is larger, so that sums and products of sizes fit an int. */
#define LARGEST (1 << 16)

static bool within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

/* Points the job at its buffers. False unless their sizes agree. */
static bool attach(FbankJob *job, const Py_buffer *buffers) {
    const int sample_size = job->is_int16 ? 2 : 4;
    for (int i = 0; i < BUFFER_COUNT; i++)
        if (buffers[i].len && (uintptr_t)buffers[i].buf % (i == SAMPLES ? sample_size : 4)) return false;
    job->samples = buffers[SAMPLES].buf;
    job->out = buffers[OUT].buf;
    job->window = buffers[WINDOW].buf;
    job->roots = buffers[ROOTS].buf;
    job->filters = buffers[FILTERS].buf;
    job->weights = buffers[WEIGHTS].buf;
    job->dct = buffers[DCT].buf;

    const int64_t length = buffers[WINDOW].len / 4, fft_size = buffers[ROOTS].len / 8;
    const int64_t filters = buffers[FILTERS].len / sizeof(Filter);
    if (!within(fft_size, 2, LARGEST) || fft_size % 2 || !within(length, 1, fft_size)) return false;
    if (!within(filters, 1, LARGEST) || buffers[DCT].len / 4 / filters > LARGEST) return false;
    if (!within(job->shift, 1, LARGEST) || !within(job->start, -LARGEST, LARGEST)) return false;
    job->length = length;
    job->fft_size = fft_size;
    job->filter_count = filters;
    job->dct_rows = buffers[DCT].len / 4 / filters;
    job->dim = (job->dct ? job->dct_rows : filters) + (job->energy != NO_ENERGY);
    job->sample_count = buffers[SAMPLES].len / sample_size;
    job->frame_count = buffers[OUT].len / 4 / job->dim;

    int64_t weights = 0;
    for (const Filter *filter = job->filters; filter < job->filters + filters; weights += filter++->count)
        if (filter->first < 0 || !within(filter->count, 0, fft_size / 2 + 1 - filter->first)) return false;
    return weights == buffers[WEIGHTS].len / 4 && job->sample_count > 0;
}

/* Lowers `lanes` to the width that was used. */
static FbankOutcome run(const FbankJob *job, int *lanes) {
#ifdef __x86_64__
    if (avx512 && *lanes >= 16) return *lanes = 16, fbank_16(job);
    if (avx2 && *lanes >= 8) return *lanes = 8, fbank_8(job);
#endif
    return *lanes = 4, fbank_4(job);
}

/* Returns the number of lanes that it used, or 0 if it declines. */
PyObject *kio_fbank(PyObject *Py_UNUSED(module), PyObject *args) {
    FbankJob job;
    Py_buffer buffers[BUFFER_COUNT];
    unsigned long long seed;
    int lanes;
    if (!PyArg_ParseTuple(args,
                          "y*pw*fKi"
                          "y*y*y*y*z*"
                          "iiifpfpifipf",
                          &buffers[SAMPLES], &job.is_int16, &buffers[OUT], &job.gain, &seed, &lanes,
                          &buffers[WINDOW], &buffers[ROOTS], &buffers[FILTERS], &buffers[WEIGHTS],
                          &buffers[DCT], &job.shift, &job.start, &job.edges, &job.dither, &job.remove_dc,
                          &job.preemphasis, &job.magnitude, &job.scale, &job.floor, &job.energy,
                          &job.raw_energy, &job.energy_floor))
        return NULL;
    job.seed = seed;
    FbankOutcome outcome = FBANK_DECLINED;
    if (attach(&job, buffers)) {
        PyThreadState *state = release_gil(job.frame_count * job.fft_size * sizeof(float));
        outcome = run(&job, &lanes);
        acquire_gil(state);
    }
    for (int i = 0; i < BUFFER_COUNT; i++) PyBuffer_Release(&buffers[i]);
    return outcome == FBANK_NO_MEMORY ? PyErr_NoMemory() : PyLong_FromLong(outcome == FBANK_DONE ? lanes : 0);
}
