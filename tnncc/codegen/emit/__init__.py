"""The parts that kernels are written with: functions, loops, pointers, vectors and formulas."""
