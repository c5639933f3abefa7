"""Does what `run_package.py` does, many times over, for an emulated Python that takes seconds to import numpy.

Each line of input is a JSON list: a log file, and then that script's arguments. The answer is a line with the exit
status. Each package runs in a fork, so that it finds a fresh process, and a crash ends nothing else.
"""

import json
import os
import signal
import sys
import traceback
import zipfile  # noqa: F401  (numpy would import it in each fork)
from pathlib import Path

import run_package

TIMEOUT = 600  # only so that a hang ends


def run(log, *arguments):
    signal.alarm(TIMEOUT)
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    try:
        run_package.main(*arguments)
    except BaseException:  # noqa: BLE001  (it is reported, and the fork must not go on serving)
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


for line in sys.stdin:
    if (child := os.fork()) == 0:
        run(*map(Path, json.loads(line)))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
