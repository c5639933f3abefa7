"""Microkernels: one class for each way in which a CPU multiplies matrices. An instruction set lists instances of them.

`base.py` has the interface, and `vector.py` what all but `amx.py` share. `depthwise.py` has the counterpart for
depthwise convolutions.
"""
