"""The operating system that the compiler itself runs on. Nothing outside this folder depends on which that is."""

import sys

from tnncc.host.base import Host

HOST: Host
if sys.platform == "win32":
    from tnncc.host.windows import Windows

    HOST = Windows()
elif sys.platform == "linux":
    from tnncc.host.linux import Linux

    HOST = Linux()
else:
    from tnncc.host.posix import Posix

    HOST = Posix()
