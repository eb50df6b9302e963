"""Sets tpubridge beside TensorFlow's bridge and libtpu alone. See docs/performance.md."""
