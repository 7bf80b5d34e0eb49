/* The headers that nearly all audio has: integer PCM in a WAV with true lengths, and FLAC. */
#include "kernels.h"

enum { CHUNK_HEADER = 8, STREAM_INFO_END = 42 };
/* Sizes from here on may be placeholders. */
#define LARGE_DATA 0x7ff00000

typedef struct {
    Py_ssize_t rate, samples, channels, bits, start, length;
    bool is_flac;
} Audio;

static inline uint32_t u16_at(const uint8_t *at) { return *(const any_u16 *)at; }
static inline uint32_t u32_at(const uint8_t *at) { return *(const any_i32 *)at; }

static bool is_chunk_name(const uint8_t *name) {
    for (int i = 0; i < 4; i++)
        if (name[i] < ' ' || name[i] > '~') return false;
    return true;
}

static bool read_format(const uint8_t *chunk, int64_t size, Audio *audio) {
    if (size < 16 || u16_at(chunk) != 1) return false;
    audio->channels = u16_at(chunk + 2);
    audio->rate = u32_at(chunk + 4);
    audio->bits = u16_at(chunk + 14);
    int64_t frame = audio->channels * audio->bits / 8;
    return (audio->bits == 16 || audio->bits == 24 || audio->bits == 32) && frame && audio->rate &&
           u16_at(chunk + 12) == frame && u32_at(chunk + 8) == audio->rate * frame;
}

/* Every chunk must have an even size, and the samples must be the last. */
static bool read_wav(const uint8_t *head, int64_t seen, Audio *audio) {
    if (seen < 12 || memcmp(head, "RIFF", 4) || memcmp(head + 8, "WAVE", 4)) return false;
    for (int64_t at = 12; at + CHUNK_HEADER <= seen;) {
        const uint8_t *name = head + at;
        int64_t size = u32_at(name + 4), start = at + CHUNK_HEADER;
        if (size % 2 || !is_chunk_name(name)) return false;
        at = start + size;
        if (!memcmp(name, "data", 4)) {
            if (!audio->rate || size >= LARGE_DATA) return false;
            audio->samples = size / (audio->channels * audio->bits / 8);
            audio->start = start;
            audio->length = at;
            return at == CHUNK_HEADER + (int64_t)u32_at(head + 4);
        }
        if (!memcmp(name, "fmt ", 4) && (at > seen || !read_format(head + start, size, audio))) return false;
    }
    return false;
}

/* A FLAC file does not state its size, so it must have the rest of the input to itself. */
static bool read_flac(const uint8_t *head, int64_t seen, int64_t left, Audio *audio) {
    if (seen < STREAM_INFO_END || memcmp(head, "fLaC", 4) || (head[4] & 0x7f) || memcmp(head + 5, "\0\0\x22", 3))
        return false;
    uint64_t word = __builtin_bswap64(*(const any_u64 *)(head + 18));
    *audio = (Audio){.rate = word >> 44,
                     .channels = (word >> 41 & 7) + 1,
                     .bits = (word >> 36 & 31) + 1,
                     .samples = word & ((1ull << 36) - 1),
                     .length = left,
                     .is_flac = true};
    return audio->rate;
}

static bool read_file(const uint8_t *head, int64_t seen, int64_t left, bool alone, Audio *audio) {
    return (read_wav(head, seen, audio) || (alone && read_flac(head, seen, left, audio))) && audio->samples &&
           audio->length <= left;
}

/* kaldiio's entry: AUDIO, a byte n, the size of the file in n bytes, and the file. */
static bool read_entry(const uint8_t *head, int64_t seen, int64_t left, Audio *audio) {
    if (seen < 10 || memcmp(head, "AUDIO", 5) || head[5] < 1 || head[5] > 4) return false;
    int64_t start = 6 + head[5], size = 0;
    memcpy(&size, head + 6, head[5]);
    if (start + size > left || !read_file(head + start, MIN(seen - start, size), size, true, audio)) return false;
    audio->start += start;
    audio->length = start + size;
    return true;
}

PyObject *kio_scan_audio(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer head;
    Py_ssize_t left;
    int alone;
    if (!PyArg_ParseTuple(args, "y*np", &head, &left, &alone)) return NULL;
    Audio audio = {0};
    bool found = left >= head.len && (read_file(head.buf, head.len, left, alone, &audio) ||
                                      read_entry(head.buf, head.len, left, &audio));
    PyBuffer_Release(&head);
    if (!found) Py_RETURN_NONE;
    return Py_BuildValue("Onnnnnn", audio.is_flac ? Py_True : Py_False, audio.rate, audio.samples,
                         audio.channels, audio.bits, audio.start, audio.length);
}
