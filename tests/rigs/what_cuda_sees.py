"""Stands for an unmodified training script: it asks CUDA for its cards, as every framework does."""

import ctypes

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    raise SystemExit(print("CUDA sees no card: there is no driver")) from None
count, name = ctypes.c_int(), ctypes.create_string_buffer(100)
if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
    print("CUDA sees no card")
for ordinal in range(count.value):
    device = ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    print(f"cuda:{ordinal} is {name.value.decode()}")
