/* The float operations that a decoder spends its time in, for ARMv6-M: the rest are in soft_float.c,
   which states the rules. Compiled from C, these take twice as long. */
    .syntax unified
    .thumb

    .macro function name
    .global \name
    .type \name, %function
\name:
    .endm

    .macro return
    pop {r4, r5, pc}
    .endm

    .macro shift_out_zeros bits
    lsrs r3, r1, #32 - \bits
    bne .Lkept\@
    lsls r1, #\bits
    subs r2, #\bits
.Lkept\@:
    .endm

/* Moves r1's leading one to bit 31, and takes the distance off r2. */
    .macro normalize
    .irp bits, 16, 8, 4, 2, 1
    shift_out_zeros \bits
    .endr
    .endm

/* r1 has the leading one in bit 31, r2 the exponent less one, and ip the sign. The leading one adds
   to the exponent, and so does a carry from rounding: up to infinity if need be. */
    .macro round_and_return leave=return
    lsls r2, #23
    add r2, ip
    lsrs r0, r1, #8
    adcs r0, r2
    lsls r1, #25
    beq .Lexact_or_tie\@
    \leave
.Lexact_or_tie\@:
    sbcs r1, r1     /* all ones if exact, and zero on a tie, which goes to even */
    adds r1, #1
    bics r0, r1
    \leave
    .endm

/* Puts the operand of larger magnitude in r0, and their exponents in r2 and r3. */
    .macro order_operands
    lsls r2, r0, #1
    lsls r3, r1, #1
    cmp r2, r3
    bhs .Lordered\@
    movs r3, r2
    lsls r2, r1, #1
    movs r4, r0
    movs r0, r1
    movs r1, r4
.Lordered\@:
    lsrs r2, #24
    lsrs r3, #24
    .endm

/* Shifts r4 right by r3 and left by one. Bit 0 remembers whether anything was lost, for rounding. */
    .macro shift_sticky
    movs r1, r4
    lsrs r4, r3
    movs r5, r4
    lsls r5, r3
    subs r1, r5
    cmp r1, #1
    adcs r4, r4
    .endm

/* The significand of a normal number, with its leading one in bit `top`. */
    .macro significand to, from, top
    lsls \to, \from, #9
    adds \to, #1
    movs r5, #32 - \top
    rors \to, r5
    .endm

    .macro keep_sign register
    lsrs r5, \register, #31
    lsls r5, #31
    mov ip, r5
    .endm

    .section .text.__aeabi_i2f, "ax", %progbits
function __aeabi_i2f
    asrs r3, r0, #31
    eors r0, r3
    subs r1, r0, r3
    beq .Lconverted
    lsls r3, #31
.Lconvert:
    mov ip, r3
    movs r2, #127 + 30
    normalize
    round_and_return "bx lr"
.Lconverted:
    bx lr
    .size __aeabi_i2f, . - __aeabi_i2f

function __aeabi_ui2f
    movs r3, #0
    movs r1, r0
    bne .Lconvert
    bx lr
    .size __aeabi_ui2f, . - __aeabi_ui2f

    .section .text.__aeabi_fadd, "ax", %progbits
function __aeabi_fsub
    movs r2, #1
    lsls r2, #31
    eors r1, r2
function __aeabi_fadd
    push {r4, r5, lr}
    order_operands
    beq .Ladd_tiny
    significand r4, r1, 29
.Ladd:
    cmp r2, #255
    beq .Ladd_to_infinity
    keep_sign r0
    subs r3, r2, r3
    eors r1, r0
    bmi .Lsubtract
    shift_sticky
    significand r1, r0, 30
    adds r1, r4
    bmi .Lcarried
    lsls r1, #1
    subs r2, #1
    round_and_return
.Lcarried:
    cmp r2, #254
    beq .Loverflowed
    round_and_return
.Loverflowed:
    movs r0, #255
    lsls r0, #23
    add r0, ip
    return

.Ladd_tiny:
    lsls r4, r1, #9
    lsrs r4, #3
    beq .Ladd_zero
    movs r3, #1
    cmp r2, #0
    bne .Ladd
    lsrs r4, #6     /* two subnormals add as integers */
    eors r1, r0
    bmi 1f
    adds r0, r4
    return
1:  subs r0, r4
    lsls r1, r0, #1
    beq .Lcancelled
    return
.Ladd_zero:
    lsls r2, r0, #1
    bne 1f
    ands r0, r1     /* zeros give -0 only if both are */
1:  return

.Ladd_to_infinity:
    eors r1, r0
    lsls r1, #1
    bne 1f
    bcc 1f
    movs r0, #0     /* opposite infinities give a NaN */
    mvns r0, r0
1:  return

.Lcancelled:
    movs r0, #0
    return
.Lsubtract:
    shift_sticky
    significand r1, r0, 30
    subs r1, r4
    beq .Lcancelled
    subs r2, #1
    lsls r1, #1
    bmi .Lround_difference
    subs r2, #1
    lsls r1, #1
    bmi 1f
    normalize
1:  cmp r2, #0
    blt .Lsubnormal_difference
.Lround_difference:
    round_and_return
.Lsubnormal_difference:     /* it is exact */
    negs r2, r2
    lsrs r0, r1, #8
    lsrs r0, r2
    add r0, ip
    return
    .size __aeabi_fadd, . - __aeabi_fadd
    .size __aeabi_fsub, __aeabi_fadd - __aeabi_fsub

    .section .text.__aeabi_fmul, "ax", %progbits
function __aeabi_fmul
    push {r4, r5, lr}
    movs r2, r0
    eors r2, r1
    keep_sign r2
    order_operands
    beq .Lmultiply_tiny
    cmp r2, #255
    beq .Lmultiply_infinity
    adds r2, r3
    significand r1, r1, 23
.Lmultiply:
    /* The core multiplies only into 32 bits. r1 gets the 48-bit product without its low 16 bits. */
    uxtb r3, r0
    muls r3, r1
    lsls r0, #9
    lsrs r0, #17
    movs r4, #1
    lsls r4, #15
    adds r0, r4
    uxtb r4, r1
    muls r4, r0
    lsrs r5, r3, #8
    adds r4, r5
    lsrs r1, #8
    muls r1, r0
    lsrs r5, r4, #8
    adds r1, r5
    bmi 1f
    lsls r1, #1
    subs r2, #1
1:  orrs r3, r4
    uxtb r3, r3
    subs r4, r3, #1
    sbcs r3, r4     /* 1 if any low bit was set */
    orrs r1, r3
    subs r2, #127
    cmp r2, #254
    bhs .Lproduct_out_of_range
.Lround_product:
    round_and_return
.Lproduct_out_of_range:
    bge .Linfinite_product
    mvns r3, r2     /* a subnormal: shift right by -r2 */
    lsrs r4, r1, #2
    lsls r1, #30
    subs r5, r1, #1
    sbcs r1, r5
    orrs r4, r1
    shift_sticky
    movs r1, r4
    movs r2, #0
    b .Lround_product

.Lmultiply_infinity:
    lsls r2, r0, #9
    beq .Linfinite_product
    return
.Linfinite_product:
    movs r0, #255
    lsls r0, #23
    add r0, ip
    return

.Lmultiply_tiny:
    lsls r1, #9
    beq .Lmultiply_zero
    cmp r2, #0      /* two subnormals give far less than the least */
    beq .Lzero_product
    cmp r2, #255
    beq .Lmultiply_infinity
    normalize
    lsrs r1, #8
    b .Lmultiply
.Lmultiply_zero:
    cmp r2, #255
    bne .Lzero_product
    mvns r0, r1     /* infinity times zero is a NaN */
    return
.Lzero_product:
    mov r0, ip
    return
    .size __aeabi_fmul, . - __aeabi_fmul
