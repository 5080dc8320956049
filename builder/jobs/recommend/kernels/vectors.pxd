# The loops that need the processor's widest instructions. The loader picks the clone that it can run.
# Each number is multiplied and then added on its own, so that all clones give the same bits.

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__)
    #define CLONED __attribute__((target_clones("avx512f", "avx2", "default")))
    #else
    #define CLONED
    #endif

    #define ADD_MULTIPLE(name, T) \\
        CLONED static void name(T *restrict target, const T *restrict source, T factor, long size) { \\
            for (long at = 0; at < size; at++) target[at] += factor * source[at]; \\
        }
    ADD_MULTIPLE(add_floats, float)
    ADD_MULTIPLE(add_doubles, double)
    """
    void add_floats(float *target, const float *source, float factor, long size) noexcept nogil
    void add_doubles(double *target, const double *source, double factor, long size) noexcept nogil
