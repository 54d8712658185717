"""Joins two new tap devices, `near` and `far`, with a delay in milliseconds, for five minutes."""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF, TAP_WITHOUT_PREFIX = 0x400454CA, 0x1002
ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
for end, name in zip(ends, (b"near", b"far"), strict=True):
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name, TAP_WITHOUT_PREFIX))
held, stop = deque(), time.monotonic() + 300
while (now := time.monotonic()) < stop:
    for end in select.select(ends, [], [], max(0, held[0][0] - now) if held else 1)[0]:
        due = time.monotonic() + float(sys.argv[1]) / 1000
        held.append((due, ends[1 - ends.index(end)], os.read(end, 65536)))
    while held and held[0][0] <= time.monotonic():
        try:
            os.write(*held.popleft()[1:])
        except OSError:  # that end is not up yet
            continue
