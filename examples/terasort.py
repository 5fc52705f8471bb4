"""TeraGen, TeraSort and TeraValidate, on the same 100-byte rows as Hadoop's.

python examples/terasort.py 10000 tera
"""

import sys
import zlib
from itertools import pairwise

import mapfold as mf

MULTIPLIER, INCREMENT = 0x2360ED051FC65DA44385DF649FCCF645, 0x4A696D47726179524950202020202001
MODULUS = 2**128
ROW_SIZE, KEY_SIZE, CHUNK = 100, 10, 4096


def state_after(steps):
    """Jump ahead in the random sequence by repeated squaring, so that any task can start anywhere."""
    state, multiplier, increment = 0, MULTIPLIER, INCREMENT
    while steps:
        if steps & 1:
            state = (multiplier * state + increment) % MODULUS
        multiplier, increment = multiplier**2 % MODULUS, (multiplier + 1) * increment % MODULUS
        steps >>= 1
    return state


def generate(numbers):
    state = state_after(numbers.start)
    for number in numbers:
        state = (MULTIPLIER * state + INCREMENT) % MODULUS
        filler = "".join(digit * 4 for digit in f"{state:032X}"[-12:]).encode()
        key = state.to_bytes(16)[:KEY_SIZE]
        yield b"%b\x00\x11%032X\x88\x99\xaa\xbb%b\xcc\xdd\xee\xff" % (key, number, filler)


def check_part(rows):
    first, last, checksum = None, b"", 0
    for row in rows:
        if row[:KEY_SIZE] < last:
            raise ValueError("this row is out of order")
        last = row[:KEY_SIZE]
        first = first or last
        checksum += zlib.crc32(row)
    if first:
        yield first, last, checksum


def validate(folder):
    parts = mf.binary(folder, ROW_SIZE, split=False).map_partitions(check_part).collect()
    if any(last > first for (_, last, _), (first, _, _) in pairwise(parts)):
        raise ValueError("the part files are out of order")
    return sum(checksum for _, _, checksum in parts)


def main(count, folder):
    chunks = [range(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK)]
    mf.items(chunks).flat_map(generate).write(f"{folder}/rows", format="binary", overwrite=True)
    rows = mf.binary(f"{folder}/rows", ROW_SIZE)
    rows.sort(key=lambda row: row[:KEY_SIZE]).write(f"{folder}/sorted", format="binary", overwrite=True)
    print(f"checksum\t{validate(f'{folder}/sorted'):x}")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
