/* Decodes a whole FLAC file of up to 24 bits, as RFC 9639 defines it.
 *
 * It takes a file only if the frames are numbered without a gap, each matches its CRC, and together they
 * fill the output exactly. It leaves any other file to libsndfile. */
#include "kernels.h"

enum { STREAM_INFO_END = 42, MOST_BLOCK = 65535, MOST_ORDER = 32, PEEKED_BITS = 57 };
enum { LEFT_SIDE = 8, SIDE_RIGHT, MID_SIDE };

#define INLINE static inline __attribute__((always_inline))
#ifdef __x86_64__
/* Every processor with AVX2 has these, and Rice codes are mostly shifts and counts of zeros. */
#define BIT_INSTRUCTIONS __attribute__((target("avx2,bmi2,lzcnt"), flatten))
#else
#define BIT_INSTRUCTIONS
#endif

/* Bits past the end read as zeros, so a reader needs to check its position only once for each frame. */
typedef struct {
    const uint8_t *bytes;
    size_t size, position;
} Bits;

typedef struct {
    unsigned channels, bits;
    size_t samples;
    void *out; /* int16 if there are 16 bits, and otherwise float32 on the int16 scale */
} Sound;

/* The next PEEKED_BITS bits or more, at the top of a word. */
INLINE uint64_t peek(const Bits *in) {
    size_t at = in->position / 8;
    uint64_t word = 0;
    if (__builtin_expect(at + 8 <= in->size, 1))
        word = __builtin_bswap64(*(const any_u64 *)(in->bytes + at));
    else
        for (int shift = 56; at < in->size; shift -= 8) word |= (uint64_t)in->bytes[at++] << shift;
    return word << in->position % 8;
}

INLINE uint32_t take(Bits *in, unsigned count) {
    uint64_t word = peek(in);
    in->position += count;
    return word >> 32 >> (32 - count);
}

INLINE int32_t take_signed(Bits *in, unsigned count) {
    int64_t word = peek(in);
    in->position += count;
    return count ? word >> (64 - count) : 0;
}

/* The number of zeros before the next one. */
INLINE uint32_t take_unary(Bits *in) {
    size_t start = in->position;
    while (in->position < 8 * in->size && !(peek(in) >> 32)) in->position += 32;
    in->position += __builtin_clzll(peek(in) | 1) + 1;
    return in->position - start - 1;
}

INLINE int32_t unfolded(uint32_t code) { return code >> 1 ^ -(code & 1); }

/* Turns residuals into samples. The latest sample stays in a register, and is added last. */
typedef struct {
    const int64_t *weights;
    unsigned order, shift;
    int32_t *next, latest;
} Predictor;

INLINE void restore(Predictor *p, int32_t residual) {
    int64_t sum = 0;
#pragma GCC unroll 12
    for (unsigned back = p->order; back > 1; back--) sum += p->weights[back - 1] * *(p->next - back);
    *p->next++ = p->latest = residual + ((sum + p->weights[0] * p->latest) >> p->shift);
}

INLINE unsigned rice_length(uint64_t word, unsigned width) { return __builtin_clzll(word | 1) + 1 + width; }

/* The code's bits hold a one where the count of its zeros belongs. */
INLINE int32_t rice_value(uint64_t word, unsigned length, unsigned width) {
    return unfolded((word >> (64 - length)) + ((length - width - 2) << width));
}

/* Each code waits for the one before it, and so does each sample. In one loop, the two waits overlap. */
INLINE void take_rice(Bits *in, unsigned width, Predictor *predictor, const int32_t *end) {
    while (predictor->next < end) {
        uint64_t word = peek(in);
        unsigned first = rice_length(word, width), second = rice_length(word << first % 64, width);
        if (__builtin_expect(first + second <= PEEKED_BITS && predictor->next + 1 < end, 1)) {
            in->position += first + second;
            restore(predictor, rice_value(word, first, width));
            restore(predictor, rice_value(word << first, second, width));
        } else {
            uint32_t high = take_unary(in);
            restore(predictor, unfolded(high << width | take(in, width)));
        }
    }
}

/* `samples` begins with as many as the predictor's order. */
INLINE bool take_predicted(Bits *in, int32_t *samples, unsigned block, const int64_t *weights, unsigned order,
                           unsigned shift) {
    unsigned method = take(in, 2), splits = take(in, 4), size = block >> splits, escape = method ? 31 : 15;
    if (method > 1 || size << splits != block || size < order) return false;
    Predictor predictor = {weights, order, shift, samples + order, order ? samples[order - 1] : 0};
    for (unsigned stop = size; stop <= block; stop += size) {
        unsigned width = take(in, 4 + method);
        if (width != escape) {
            take_rice(in, width, &predictor, samples + stop);
        } else {
            width = take(in, 5);
            while (predictor.next < samples + stop) restore(&predictor, take_signed(in, width));
        }
    }
    return true;
}

INLINE bool take_subframe(Bits *in, int32_t *samples, unsigned block, unsigned bits) {
    static const int64_t FIXED[5][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    unsigned type = take(in, 7), wasted = take(in, 1) ? take_unary(in) + 1 : 0;
    if (wasted >= bits) return false;
    bits -= wasted;
    if (type < 2) {
        for (unsigned i = 0; i < block; i++) samples[i] = type || !i ? take_signed(in, bits) : samples[0];
    } else {
        bool fixed = type >= 8 && type <= 12;
        unsigned order = fixed ? type - 8 : type - 31, shift = 0;
        if ((!fixed && (type < 32 || type > 63)) || order > block) return false;
        for (unsigned i = 0; i < order; i++) samples[i] = take_signed(in, bits);
        int64_t weights[MOST_ORDER];
        if (fixed) {
            memcpy(weights, FIXED[order], sizeof FIXED[0]);
        } else {
            unsigned precision = take(in, 4) + 1;
            if (precision > 15 || (shift = take(in, 5)) > 15) return false;
            for (unsigned i = 0; i < order; i++) weights[i] = take_signed(in, precision);
        }
        bool whole;
#define UNROLLED(n) \
    case n: whole = take_predicted(in, samples, block, weights, n, shift); break;
        switch (order) {
            UNROLLED(1) UNROLLED(2) UNROLLED(3) UNROLLED(4) UNROLLED(5) UNROLLED(6)
            UNROLLED(7) UNROLLED(8) UNROLLED(9) UNROLLED(10) UNROLLED(11) UNROLLED(12)
        default: whole = take_predicted(in, samples, block, weights, order, shift);
        }
        if (!whole) return false;
    }
    if (wasted)
        for (unsigned i = 0; i < block; i++) samples[i] = (uint32_t)samples[i] << wasted;
    return true;
}

static uint16_t crc_of_byte[256];

__attribute__((constructor)) static void fill_crc_table(void) {
    for (unsigned byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 15 ? 0x8005 : 0);
        crc_of_byte[byte] = crc;
    }
}

/* The CRC is a remainder by x^16 + x^15 + x^2 + 1, and the 64th power of that has the same four terms in
 * x^64. So the CRC stays the same if a word is dropped, and is added instead to the words 1, 14 and 16 places
 * after it. That leaves only the last bytes to the table. */
INLINE uint16_t crc16(const uint8_t *bytes, const uint8_t *end) {
    uint64_t carried[16] = {0};
    for (; (size_t)(end - bytes) >= 2 * sizeof carried; bytes += sizeof carried) {
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) {
            uint64_t word = carried[i] ^= ((const any_u64 *)bytes)[i];
            carried[(i + 1) % 16] ^= word;
            carried[(i + 14) % 16] ^= word;
        }
    }
    uint16_t crc = 0;
    for (size_t i = 0; bytes + i < end; i++) {
        uint8_t byte = bytes[i] ^ (i < sizeof carried ? ((uint8_t *)carried)[i] : 0);
        crc = crc << 8 ^ crc_of_byte[byte ^ crc >> 8];
    }
    return crc;
}

/* Returns the frame's count of samples, or 0 unless it is the frame that is due. */
INLINE unsigned take_header(Bits *in, const Sound *sound, size_t frames, size_t done, unsigned *layout) {
    static const unsigned BITS[8] = {0, 8, 12, 1, 16, 20, 24, 32};
    unsigned sync = take(in, 15), counts_samples = take(in, 1), size = take(in, 4), rate = take(in, 4);
    *layout = take(in, 4);
    unsigned bits = BITS[take(in, 3)], reserved = take(in, 1);
    /* The number is written as UTF-8 would write it. */
    unsigned ones = __builtin_clzll(~peek(in) | 1);
    if (ones == 1 || ones > 7) return 0;
    uint64_t number = take(in, 8) & 0x7f >> ones;
    for (unsigned i = 1; i < ones; i++) number = number << 6 | (take(in, 8) & 0x3f);
    unsigned block = size >= 8 ? 1u << size : size >= 6 ? take(in, 8 * (size - 5)) + 1
                   : size >= 2 ? 144u << size : 192 * size;
    in->position += 8 + (rate == 12 ? 8 : rate > 12 ? 16 : 0); /* The frame's CRC covers the header's. */
    bool valid = sync == 0x7ffc && !reserved && rate != 15 && *layout <= MID_SIDE && block <= MOST_BLOCK;
    bool due = number == (counts_samples ? done : frames) && block <= sound->samples - done;
    unsigned channels = *layout < LEFT_SIDE ? *layout + 1 : 2;
    bool same_form = channels == sound->channels && (!bits || bits == sound->bits);
    return valid && due && same_form ? block : 0;
}

INLINE void restore_stereo(int32_t *first, int32_t *second, unsigned block, unsigned layout) {
    for (unsigned i = 0; i < block; i++) {
        int64_t a = first[i], b = second[i], doubled_mid = 2 * a + (b & 1);
        first[i] = layout == LEFT_SIDE ? a : layout == SIDE_RIGHT ? a + b : (doubled_mid + b) >> 1;
        second[i] = layout == LEFT_SIDE ? a - b : layout == SIDE_RIGHT ? b : (doubled_mid - b) >> 1;
    }
}

/* Returns false if a sample has more bits than the file says. */
INLINE bool store(const Sound *sound, const int32_t *samples, unsigned block, size_t first, size_t step) {
    uint32_t half = 1u << (sound->bits - 1), seen = 0;
    for (unsigned i = 0; i < block; i++) seen |= (uint32_t)samples[i] + half;
    float scale = 32768.0f / half;
    if (sound->bits != 16)
        for (unsigned i = 0; i < block; i++) ((any_f32 *)sound->out)[first + i * step] = samples[i] * scale;
    else if (step == 1)
        for (unsigned i = 0; i < block; i++) ((any_u16 *)sound->out)[first + i] = samples[i];
    else
        for (unsigned i = 0; i < block; i++) ((any_u16 *)sound->out)[first + i * step] = samples[i];
    return seen < 2 * half;
}

static bool take_frames(Bits bits, const Sound *sound, int32_t *scratch) {
    Bits *in = &bits;
    for (size_t frames = 0, done = 0; done < sound->samples; frames++) {
        size_t start = in->position / 8;
        unsigned layout, block = take_header(in, sound, frames, done, &layout);
        if (!block) return false;
        for (unsigned channel = 0; channel < sound->channels; channel++) {
            bool is_side = layout >= LEFT_SIDE && channel == (layout != SIDE_RIGHT);
            if (!take_subframe(in, scratch + channel * block, block, sound->bits + is_side)) return false;
        }
        size_t end = (in->position + 7) / 8 + 2;
        if (end > in->size || crc16(in->bytes + start, in->bytes + end)) return false;
        in->position = 8 * end;
        if (layout >= LEFT_SIDE) restore_stereo(scratch, scratch + block, block, layout);
        for (unsigned channel = 0, step = sound->channels; channel < step; channel++)
            if (!store(sound, scratch + channel * block, block, done * step + channel, step)) return false;
        done += block;
    }
    /* One more frame would mean that the header's count of samples is damaged. */
    return take(in, 15) != 0x7ffc;
}

BIT_INSTRUCTIONS static bool take_frames_avx2(Bits bits, const Sound *sound, int32_t *scratch) {
    return take_frames(bits, sound, scratch);
}

static bool decode(const Py_buffer *file, const Py_buffer *out) {
    if (file->len < STREAM_INFO_END) return false;
    Bits in = {file->buf, file->len, .position = 8 * 18 + 20};
    Sound sound = {.out = out->buf};
    sound.channels = take(&in, 3) + 1;
    sound.bits = take(&in, 5) + 1;
    sound.samples = peek(&in) >> (64 - 36);
    if (sound.bits > 24 || sound.samples * sound.channels * (sound.bits == 16 ? 2 : 4) != (size_t)out->len)
        return false;

    in.position = 8 * strlen("fLaC");
    for (bool last = false; !last;) {
        if (in.position >= 8 * in.size) return false;
        last = take(&in, 8) >> 7;
        size_t size = take(&in, 24);
        in.position += 8 * size;
    }
    int32_t *scratch = malloc(sizeof(int32_t) * sound.channels * MIN(sound.samples, MOST_BLOCK));
    bool whole = scratch && (avx2 ? take_frames_avx2 : take_frames)(in, &sound, scratch);
    free(scratch);
    return whole;
}

PyObject *kio_decode_flac(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer file, out;
    if (!PyArg_ParseTuple(args, "y*w*", &file, &out)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool whole = decode(&file, &out);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&file);
    PyBuffer_Release(&out);
    return PyBool_FromLong(whole);
}
