/* Since 10^n = 5^n x 2^n, numbers of everyday size convert exactly in 128-bit integers. The C library, which
 * is as exact but several times slower, takes the rest. */
#include "decimal.h"

#include <inttypes.h>
#include <stdio.h>

enum { MOST_FIVES = 27 };

// clang-format off
static const uint64_t FIVES[MOST_FIVES + 1] = {
    1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125, 244140625, 1220703125,
    6103515625, 30517578125, 152587890625, 762939453125, 3814697265625, 19073486328125, 95367431640625,
    476837158203125, 2384185791015625, 11920928955078125, 59604644775390625, 298023223876953125,
    1490116119384765625, 7450580596923828125,
};
// clang-format on

typedef union {
    uint64_t bits;
    double value;
} Double;

uint64_t power_of_ten(int n) { return FIVES[n] << n; }

static inline double power_of_two(int n) { return (Double){(uint64_t)(n + 1023) << 52}.value; }

static inline int bit_length(uint64_t n) { return 64 - __builtin_clzll(n); }

double to_binary(Decimal decimal, bool single) {
    uint64_t digits = decimal.digits, whole;
    int exponent = decimal.exponent;
    if (digits == 0) return 0;
    if (exponent <= 0 && exponent > -MOST_DIGITS && digits < 1ull << 53) {
        /* Both are exact as doubles. Rounding again to float errs only from midway between two floats. */
        Double quotient = {.value = (double)(int64_t)digits / (double)(int64_t)power_of_ten(-exponent)};
        if (!single) return quotient.value;
        if (quotient.bits << 35 != 1ull << 63) return (float)quotient.value;
    }
    if (exponent < 0 && exponent >= -MOST_FIVES) {
        /* The quotient gets 62 or 63 bits. Its last one is set if there is a remainder, so that the
         * conversion to float or double, which is the only rounding, cannot mistake it for a tie. */
        uint64_t divisor = FIVES[-exponent];
        int shift = 62 + bit_length(divisor) - bit_length(digits);
        u128 dividend = (u128)digits << shift;
        int64_t quotient = dividend / divisor;
        quotient |= (uint64_t)dividend != quotient * divisor;
        return (single ? (double)(float)quotient : (double)quotient) * power_of_two(exponent - shift);
    }
    if (exponent >= 0 && exponent <= MOST_DIGITS &&
        !__builtin_mul_overflow(digits, power_of_ten(exponent), &whole))
        return single ? (double)(float)whole : (double)whole;
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", digits, exponent);
    return text_to_binary(text, single);
}

static Decimal printed(double value, int precision) {
    char text[64], *at = text;
    snprintf(text, sizeof text, "%.*e", precision - 1, value);
    uint64_t digits = 0;
    for (; *at != 'e'; at++)
        if (is_digit(*at)) digits = 10 * digits + (*at - '0');
    return (Decimal){digits, atoi(at + 1) - (precision - 1)};
}

Decimal to_decimal(double value, int precision) {
    uint64_t bits = (Double){.value = value}.bits, mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    int twos = (int)(bits >> 52) - 1023;
    /* 1233 / 4096 is log10(2), so the first try has the right number of digits or one too many. */
    for (int tens = precision - 1 - (twos * 1233 >> 12);; tens--) {
        int shift = 52 - twos - tens;
        if (tens < 0 || tens > MOST_FIVES || shift < 1) return printed(value, precision);
        u128 scaled = (u128)mantissa * FIVES[tens];
        uint64_t odd = (scaled >> shift) & 1;
        uint64_t digits = (scaled + ((u128)1 << (shift - 1)) - 1 + odd) >> shift;
        if (digits < power_of_ten(precision)) return (Decimal){digits, -tens};
    }
}
