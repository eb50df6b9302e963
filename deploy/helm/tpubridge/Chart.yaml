apiVersion: v2
name: tpubridge
description: A service that compiles TensorFlow graphs for TPUs
type: application
version: 0.1.0
appVersion: "0.1.0"
# For the `sleep` action in preStop.
kubeVersion: ">=1.30.0-0"
