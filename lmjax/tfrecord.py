"""The checksum of a TFRecord, which TFDS's files and TensorBoard's have."""

import google_crc32c


def record_checksum(data: bytes) -> bytes:
    """What follows the length and the content of a TFRecord."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
