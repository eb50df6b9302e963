"""Compiles TensorFlow graphs through a tpubridge server, and runs the result in JAX.

Importing this needs neither TensorFlow nor JAX. `tpubridge.tracing` needs the first, and `load`
the second.
"""

from tpubridge._bundle import Bundle, Cluster
from tpubridge._client import Client
from tpubridge._errors import BridgeError, Diagnostic
from tpubridge._export import Exported, export
from tpubridge._program import Traced
from tpubridge._step import Step, load

__all__ = [
    "BridgeError",
    "Bundle",
    "Client",
    "Cluster",
    "Diagnostic",
    "Exported",
    "Step",
    "Traced",
    "export",
    "load",
]
