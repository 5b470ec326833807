"""CMSIS-NN is in no package registry, so its cycles are quoted here and not run.

They are for version 7.0.0's `arm_nn_vec_mat_mult_t_s8` on layers of each workload's shape, with hand-written
integer glue, no interpreter and no preprocessing. Each is the best of five builds by GCC 12 and clang 22, run
on this emulator with its code and weights in the memories where `deploy` puts ours.
"""

WORKLOADS = ("sscdl", "egru-2", "egru-64", "snn2", "ann2d")
CYCLES = {
    target: dict(zip(WORKLOADS, cycles, strict=True))
    for target, cycles in {
        "microbit": (326_352, 7_998, 318_489, 51_481, 52_699),
        "rp2040": (312_752, 7_724, 305_441, 49_954, 50_849),
        "stm32f405": (102_294, 2_876, 100_805, 16_159, 16_799),
        "nrf52840": (102_169, 2_809, 100_758, 16_133, 16_775),
        "rp2350": (89_223, 2_398, 88_182, 14_248, 14_545),
        "stm32u575": (89_235, 2_401, 88_200, 14_242, 14_554),
    }.items()
}
