"""Measure JSON without decoding it: a decoder holds the GIL for as long as it takes to build every value."""

from collections.abc import Iterator
from itertools import accumulate

_PIECE = 16 * 1024
# Python refuses to convert more digits.
_LONGEST_INTEGER = 4300
_DIGITS = b"0123456789"
# As signed bytes, an opening bracket is 1 and a closing one -1.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ZEROS = bytes.maketrans(_DIGITS, b"0" * 10)


def _all_but(marks: bytes) -> bytes:
    return bytes(range(256)).translate(None, marks + b'"')


_NO_STARTS, _NO_BRACKETS, _NO_NUMBERS = _all_but(b",[{"), _all_but(b"[{]}"), _all_but(_DIGITS + b",")


def holds_more_than(document: bytes, values: int) -> bool:
    """An empty array or object counts as two. Very long numbers alone exceed it with twice as many digits."""
    if len(document) <= 2 * values:
        return False
    count = _values_up_to(document, values)
    return count >= values or (count * _LONGEST_INTEGER > 2 * values and _long_numbers_exceed(document, 2 * values))


def _values_up_to(document: bytes, most: int) -> int:
    """Stops counting at `most`. Below that, it may count too many."""
    # Text that is full of quotes is slow to outline, but seldom has enough commas and brackets to matter.
    if b'\\"' in document[:_PIECE] and (count := len(document.translate(None, _NO_STARTS + b'"'))) < most:
        return count
    count = 0
    for starts in _outside_strings(document, _NO_STARTS):
        if (count := count + len(starts)) >= most:
            break
    return count


def nests_deeper_than(document: bytes, levels: int) -> bool:
    if len(document) <= _PIECE and document.count(b"{") + document.count(b"[") <= levels:
        return False
    depth = 0
    for brackets in _outside_strings(document, _NO_BRACKETS):
        steps = brackets.translate(_STEPS)
        # Each round removes the innermost pairs, which lowers the peak by one at most. Little is usually left.
        opened = steps.replace(b"\x01\xff", b"").replace(b"\x01\xff", b"").count(1)
        if depth + opened + 2 > levels and max(accumulate(memoryview(steps).cast("b"), initial=depth)) > levels:
            return True
        depth += 2 * steps.count(1) - len(steps)
    return False


def has_number_of(document: bytes, digits: int) -> bool:
    """Whether a number has that many digits, or more. Quick only if `digits` is in the thousands."""
    # Such a number covers eight in a row of these samples.
    if len(document) < digits or b"0" * 8 not in document[:: digits // 8].translate(_ZEROS):
        return False
    return b"0" * digits in b"".join(_outside_strings(document, _NO_NUMBERS)).translate(_ZEROS)


def _long_numbers_exceed(document: bytes, digits: int) -> bool:
    """The time to convert a number grows with the square of its length. Digits count in whole hundreds."""
    most = digits // 100
    # Each hundred covers two in a row of these samples.
    if document[::50].translate(_ZEROS).count(b"00") <= most:
        return False
    hundreds = (it.translate(_ZEROS).count(b"0" * 100) for it in _outside_strings(document, _NO_NUMBERS))
    return any(count > most for count in accumulate(hundreds))


def _outside_strings(document: bytes, unwanted: bytes) -> Iterator[bytes]:
    """What is left without the strings and the `unwanted` bytes, a piece at a time so that other threads get turns."""
    start = in_string = 0
    while start < len(document):
        if in_string:
            # Leap over long text, to the next quote and the backslashes that may escape it.
            quote = document.find(b'"', start)
            if quote - start > _PIECE and (kept := document[quote - 64 : quote].rstrip(b"\\")):
                start = quote - 64 + len(kept)
        piece = document[start : start + _PIECE]
        start += _PIECE
        if b"\\" in piece:
            # Of equal length, since that takes one pass and not two.
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            start += piece.endswith(b"\\")
        parts = piece.translate(None, unwanted).replace(b'""', b"").split(b'"')
        yield b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
