/* The filterbank on 8 lanes, for AVX2. */
#include "fbank.h"

#ifdef __x86_64__
#include <immintrin.h>
#define LANES 8
#define FBANK fbank_8
#define TARGET __attribute__((target("avx2,fma")))
#define FUSED _mm256_fmadd_ps
#include "fbank_lanes.h"
#endif
