"""Prints the GPUs' UUIDs in CUDA's order. A process of its own, since CUDA reads its variables only once."""

import ctypes
import sys
from uuid import UUID


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    for index in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid(uuid, device):
            sys.exit(1)
        print(f"GPU-{UUID(bytes=uuid.raw)}")


if __name__ == "__main__":
    main()
