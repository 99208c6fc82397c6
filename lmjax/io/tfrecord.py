"""The checksum of a TFRecord, the framing that TFDS's files and TensorBoard's event files share."""

from collections.abc import Callable

_POLYNOMIAL = 0x82F63B78  # Castagnoli's, with its bits reversed
_ALL_BITS = 0xFFFFFFFF
_MASK_OFFSET = 0xA282EAD8


def _remainder(byte: int) -> int:
    remainder = byte
    for _ in range(8):
        low_bit = remainder & 1
        remainder >>= 1
        if low_bit:
            remainder ^= _POLYNOMIAL
    return remainder


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _python_crc32c(data: bytes) -> int:
    crc = _ALL_BITS
    for byte in data:
        crc = _REMAINDERS[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ _ALL_BITS


def record_checksum(data: bytes, crc32c: Callable[[bytes], int] = _python_crc32c) -> bytes:
    """Returns the masked CRC-32C that follows the length, and then the content, of a TFRecord.

    The default `crc32c` needs no library, and is fast enough for TensorBoard's small events. A reader of whole data
    sets passes a compiled one.
    """
    crc = crc32c(data)
    rotated = (crc >> 15) | (crc << 17)
    return ((rotated + _MASK_OFFSET) & _ALL_BITS).to_bytes(4, "little")
