/* Exact conversion between decimal and binary numbers, whatever the locale. */
#pragma once

#include "kernels.h"

/* digits x 10^exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

enum { MOST_DIGITS = 19 }; /* that always fit in Decimal.digits */

uint64_t power_of_ten(int n);

/* The nearest float if `single`, and otherwise the nearest double. */
double to_binary(Decimal decimal, bool single);

/* The same for a text of digits and an exponent. It has no decimal point, since that depends on the locale.
 */
static inline double text_to_binary(const char *text, bool single) {
    return single ? strtof(text, NULL) : strtod(text, NULL);
}

/* parse.c: returns where the number at `at` stops, or NULL if there is none or it is out of range. */
const uint8_t *read_number(const uint8_t *at, const uint8_t *end, Encoding encoding, Number *number);

/* The nearest number of exactly `precision` digits, at most 17, to a positive and finite value. */
Decimal to_decimal(double value, int precision);
