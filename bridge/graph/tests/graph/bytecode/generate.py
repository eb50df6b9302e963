"""Rewrites model.mlirbc from model.mlir.

conformance/python bridge/graph/tests/graph/bytecode/generate.py
"""

import os
from pathlib import Path

import tensorflow as tf

os.chdir(Path(__file__).parent)
tf.mlir.experimental.write_bytecode("model.mlirbc", Path("model.mlir").read_text())
