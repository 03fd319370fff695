"""Apple's GPU, which no variable can hide or choose."""

import os
import sys

LIMITS = (
    "No variable hides or chooses Apple's GPU. cpu and memory are not enforced for PyTorch's mps device or"
    " tensorflow-metal; cpu does hold for JAX, and a profile's env always applies"
    " (ACCELERATE_USE_CPU=true moves accelerate and the Transformers trainer to the CPU)."
)


def is_apple_silicon() -> bool:
    return sys.platform == "darwin" and os.uname().machine == "arm64"
