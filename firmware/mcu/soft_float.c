/* IEEE 754 binary32 for cores without an FPU, under the names that the Arm run-time ABI gives it.
   Results round to nearest even and keep subnormals. There are no loops, so the worst case is the
   longest path. Floats arrive as their bits, which is how the soft-float convention passes them.
   Addition, multiplication and conversion from integers are in soft_float_fast.S. */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* Keeps a branch a branch. Clang would compute both sides, and then branch twice to choose. */
#define BRANCH() __asm__ volatile("")

#define SIGN 0x80000000u
#define INFINITY_BITS 0x7F800000u
#define QUIET_NAN 0x7FC00000u
#define MAX_EXPONENT 255

INLINE int is_nan(uint32_t x) { return x << 1 > INFINITY_BITS << 1; }
INLINE int is_zero(uint32_t x) { return x << 1 == 0; }
INLINE int32_t exponent_of(uint32_t x) { return (int32_t)(x << 1 >> 24); }

/* Of a normal number, with its leading one in bit 31. */
INLINE uint32_t significand_of(uint32_t x) { return x << 8 | SIGN; }

#define SHIFT_OUT_ZEROS(bits)                                                                        \
    if (*significand >> (32 - (bits)) == 0) {                                                        \
        BRANCH();                                                                                    \
        *significand <<= (bits);                                                                     \
        *exponent -= (bits);                                                                         \
    }

/* Moves the leading one, which must exist, to bit 31. */
INLINE void normalize(uint32_t *significand, int32_t *exponent)
{
    SHIFT_OUT_ZEROS(16) SHIFT_OUT_ZEROS(8) SHIFT_OUT_ZEROS(4) SHIFT_OUT_ZEROS(2) SHIFT_OUT_ZEROS(1)
}

/* Of a finite number other than zero. A subnormal gets an exponent below 1. */
INLINE uint32_t unpack(uint32_t x, int32_t *exponent)
{
    uint32_t significand = x << 8;
    if (*exponent)
        return significand | SIGN;
    *exponent = 1;
    normalize(&significand, exponent);
    return significand;
}

/* Shifts right by 1 to 31 bits. Bit 0 remembers whether anything was lost, for rounding. */
INLINE uint32_t shift_sticky(uint32_t x, int32_t bits)
{
    return x >> bits | (x << (32 - bits) != 0);
}

/* The leading one adds to the exponent, and so does a carry from rounding: up to infinity if need be. */
INLINE uint32_t round_in_range(uint32_t sign, int32_t exponent, uint32_t significand)
{
    uint32_t bits = sign + ((uint32_t)(exponent - 1) << 23) + (significand >> 8);
    return bits + ((significand << 24 | (bits & 1)) > SIGN);
}

INLINE uint32_t round_to_float(uint32_t sign, int32_t exponent, uint32_t significand)
{
    if (RARELY((uint32_t)(exponent - 1) >= MAX_EXPONENT - 1)) {
        if (exponent > 0)
            return sign | INFINITY_BITS;
        if (exponent < -24)
            return sign;
        significand = shift_sticky(significand, 1 - exponent);
        exponent = 1;
    }
    return round_in_range(sign, exponent, significand);
}

/* Of significands with b <= a < 2b: 25 bits of a / b, and below them one that says whether any is left.
   A reciprocal that errs on the low side gives 13 bits and then 12, and the last are short by at most 3. */
INLINE uint32_t quotient_of(uint32_t a, uint32_t b)
{
    const uint32_t top = (b >> 8) + 1;
    uint32_t inverse = 46261 - (top * 15420 >> 15); /* towards 2^30 / top, by Newton's steps */
    inverse = inverse * ((SIGN - top * inverse) >> 15) >> 15;
    inverse = inverse * ((SIGN - top * inverse) >> 15) >> 15;
    const uint32_t first = (a >> 9) * inverse >> 17;
    uint32_t rest = (a << 12) - first * b;
    const uint32_t second = (rest >> 10) * inverse >> 16;
    uint32_t quotient = (first << 12) + second;
    rest = (rest << 12) - second * b;
    if (rest >= 2 * b) {
        BRANCH();
        rest -= 2 * b;
        quotient += 2;
    }
    if (rest >= b) {
        BRANCH();
        rest -= b;
        quotient++;
    }
    return quotient << 7 | (rest != 0);
}

uint32_t __aeabi_fdiv(uint32_t a, uint32_t b)
{
    const uint32_t sign = (a ^ b) & SIGN;
    int32_t exponent = exponent_of(a), divisor_exponent = exponent_of(b);
    if (RARELY(exponent == MAX_EXPONENT || is_zero(b))) {
        if (is_nan(a) || is_zero(a) || divisor_exponent == MAX_EXPONENT)
            return QUIET_NAN;
        return sign | INFINITY_BITS;
    }
    if (divisor_exponent == MAX_EXPONENT || is_zero(a))
        return is_nan(b) ? QUIET_NAN : sign;
    a = unpack(a, &exponent) >> 8;
    b = unpack(b, &divisor_exponent) >> 8;
    exponent += 127 - divisor_exponent;
    if (a < b) {
        a <<= 1;
        exponent--;
    }
    return round_to_float(sign, exponent, quotient_of(a, b));
}

/* Numbers order as their bits do: upwards if both are positive, and downwards if not. */
INLINE int less(uint32_t a, uint32_t b)
{
    if ((a | b) & SIGN)
        return a > b && !is_nan(a) && !is_nan(b) && !is_zero(a | b);
    return a < b && b <= INFINITY_BITS;
}

INLINE int less_or_equal(uint32_t a, uint32_t b)
{
    if ((a | b) & SIGN)
        return a >= b ? !is_nan(a) && !is_nan(b) : is_zero(a | b);
    return a <= b && b <= INFINITY_BITS;
}

int __aeabi_fcmplt(uint32_t a, uint32_t b) { return less(a, b); }
int __aeabi_fcmpgt(uint32_t a, uint32_t b) { return less(b, a); }
int __aeabi_fcmple(uint32_t a, uint32_t b) { return less_or_equal(a, b); }
int __aeabi_fcmpge(uint32_t a, uint32_t b) { return less_or_equal(b, a); }
int __aeabi_fcmpeq(uint32_t a, uint32_t b) { return a == b ? !is_nan(a) : is_zero(a | b); }
int __aeabi_fcmpun(uint32_t a, uint32_t b) { return is_nan(a) || is_nan(b); }

/* Both round towards zero. C leaves the result open where it is out of range. */
uint32_t __aeabi_f2uiz(uint32_t x)
{
    const uint32_t shift = (uint32_t)(127 + 31 - exponent_of(x));
    return shift < 32 ? significand_of(x) >> shift : 0;
}

uint32_t __aeabi_f2iz(uint32_t x) { return x & SIGN ? -__aeabi_f2uiz(x) : __aeabi_f2uiz(x); }
