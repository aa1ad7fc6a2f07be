"""Detection of the SIMD extensions that both the processor and the operating system support."""
from libc.stdint cimport uint32_t

from simd cimport cpuid, saved_register_sets


cdef extern from "simd.h":
    const bint IS_ARM64


def get_arm_levels():
    return ["neon"] if IS_ARM64 else []  # every arm64 processor has NEON


cdef inline bint has_all_flags(uint32_t flags, uint32_t required) noexcept:
    return flags & required == required


def get_x86_levels():
    cdef uint32_t[4] basic, extended
    cpuid(0, basic)
    if basic[0] < 7:
        return []
    cpuid(1, basic)
    cpuid(7, extended)
    if not has_all_flags(basic[2], 1u << 12 | 1u << 27 | 1u << 28):  # FMA, OSXSAVE, AVX
        return []
    if not has_all_flags(extended[1], 1u << 3 | 1u << 5 | 1u << 8):  # BMI1, AVX2, BMI2
        return []
    if not has_all_flags(saved_register_sets(), 0x06):  # XMM, YMM
        return []
    if not has_all_flags(extended[1], 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31):  # AVX-512 F, DQ, BW, VL
        return ["avx2"]
    if not has_all_flags(extended[2], 1u << 11):  # AVX-512 VNNI
        return ["avx2"]
    return ["avx2", "avx512"] if has_all_flags(saved_register_sets(), 0xE0) else ["avx2"]  # masks, ZMM
