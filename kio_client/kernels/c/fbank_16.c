/* The filterbank on 16 lanes, for AVX-512. */
#include "fbank.h"

#ifdef __x86_64__
#include <immintrin.h>
#define LANES 16
#define FBANK fbank_16
#define TARGET __attribute__((target("avx512f,fma")))
#define FUSED _mm512_fmadd_ps
#include "fbank_lanes.h"
#endif
