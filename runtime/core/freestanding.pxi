# Makes a Cython module need nothing of Python. Its import function becomes static and unused, so the C compiler drops
# that, with all that only it reaches. Such a module is never imported, so it may hold no statement that must be run.

cdef extern from "kernels.h":
    """
    #undef PyMODINIT_FUNC
    #define PyMODINIT_FUNC static __attribute__((unused)) PyObject *
    """
