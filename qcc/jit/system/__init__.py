"""The operating system. No other Python of qcc's asks which one it is."""

import sys

from qcc.jit.system.base import System

SYSTEM: System
if sys.platform == "win32":
    from qcc.jit.system.windows import Windows

    SYSTEM = Windows()
else:
    from qcc.jit.system.posix import Linux, MacOS, Posix

    SYSTEM = {"linux": Linux, "darwin": MacOS}.get(sys.platform, Posix)()
