// Compares a trial's output with the right one, element by element. A card has no numpy to do it.
#include <math.h>
#include <stdint.h>
#include <string.h>

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? (1024 + fraction) * (double)(1u << exponent) / (1 << 25)
                                 : fraction / (double)(1 << 24);
    return bits >> 15 ? -size : size;
}

static double float_at(const void *data, uint64_t at, uint32_t size) {
    return size == 2   ? from_half(((const uint16_t *)data)[at])
           : size == 4 ? ((const float *)data)[at]
                       : ((const double *)data)[at];
}

static int is_near(double got, double wanted, double tolerance, double typical) {
    if (got == wanted || (isnan(got) && isnan(wanted))) return 1;
    return isfinite(wanted) && fabs(got - wanted) <= tolerance * (fabs(wanted) + typical);
}

// Returns how many of the elements differ, and sets the place of the first that does. Each has
// `size` bytes. Of every `stride` of them, only the first `lanes` count.
__attribute__((visibility("default"))) uint64_t
cardprof_differences(const char *got, const char *wanted, uint64_t count, uint32_t size,
                     uint32_t lanes, uint32_t stride, int is_float, double tolerance,
                     double typical, uint64_t *first) {
    uint64_t differing = 0;
    for (uint64_t at = 0; at < count; at++) {
        if (lanes != stride && at % stride >= lanes) continue;
        int is_equal = is_float ? is_near(float_at(got, at, size), float_at(wanted, at, size),
                                          tolerance, typical)
                                : !memcmp(got + at * size, wanted + at * size, size);
        if (!is_equal && !differing++) *first = at;
    }
    return differing;
}
