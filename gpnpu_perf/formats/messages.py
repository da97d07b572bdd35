"""Small protobuf messages by field number, without the start-up cost of generated classes."""

from gpnpu_perf.formats.loops.wire import Wire

Value = int | str | bytes | None


class Message:
    """A decoded message. Raises `Malformed`."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        wire, at = Wire(data), 0
        while at < len(data):
            at = wire.field(at, len(data))
            value = data[wire.start : at] if wire.wire_type == 2 else wire.value
            self._fields.setdefault(wire.number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def integer(self, number: int, default: int = 0) -> int:
        value = self._fields.get(number, [default])[-1]
        return value if isinstance(value, int) else default

    def integers(self, number: int) -> list[int]:
        """A repeated varint field, packed or not."""
        values: list[int] = []
        for value in self._fields.get(number, []):
            values += [value] if isinstance(value, int) else _unpack(value)
        return values

    def blobs(self, number: int) -> list[bytes]:
        return [value for value in self._fields.get(number, []) if isinstance(value, bytes)]

    def text(self, number: int) -> str | None:
        blobs = self.blobs(number)
        return blobs[-1].decode(errors="replace") if blobs else None

    def message(self, number: int) -> "Message":
        return Message(b"".join(self.blobs(number)))


def encode(fields: dict[int, Value]) -> bytes:
    """Integers become varints, and None is left out."""
    out = bytearray()
    for number, value in fields.items():
        if isinstance(value, int):
            out += _varint(number << 3) + _varint(value)
        elif value is not None:
            data = value.encode(errors="replace") if isinstance(value, str) else value
            out += _varint(number << 3 | 2) + _varint(len(data)) + data
    return bytes(out)


def _varint(value: int) -> bytes:
    value %= 1 << 64
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(out) + bytes([value])


def _unpack(data: bytes) -> list[int]:
    wire, at, values = Wire(data), 0, []
    while at < len(data):
        at = wire.varint(at, len(data))
        values.append(wire.value)
    return values
