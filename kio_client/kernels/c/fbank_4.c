/* The filterbank on 4 lanes, for SSE2, NEON and any other machine. */
#include "fbank.h"

#define LANES 4
#define FBANK fbank_4
#define TARGET
#ifdef __aarch64__
#include <arm_neon.h>
#define FUSED(a, b, c) vfmaq_f32(c, a, b)
#else
#define FUSED(a, b, c) ((a) * (b) + (c))
#endif
#include "fbank_lanes.h"
