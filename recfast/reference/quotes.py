"""The well-formed records of delimited text, by a regular expression."""

import re


def find_record_end(block: bytes, separator: int, escape: int) -> tuple[int, bool]:
    """Return the offset after the last well-formed record, and whether text follows a closing quote after it."""
    escape_pattern, escaped_pair = (b"\\x%02x" % escape, b"|\\x%02x.?" % escape) if escape >= 0 else (b"", b"")
    separator_pattern = b"\\x%02x" % separator
    quoted = b'"(?:[^"%b]|""%b)*+"(?:(?!%b) )*+' % (escape_pattern, escaped_pair, separator_pattern)
    cell = b'(?:%b|(?!")(?:[^\\n%b%b]%b)*+)' % (quoted, separator_pattern, escape_pattern, escaped_pair)
    cells = b"(?:%b%b)*+" % (cell, separator_pattern)
    records = re.match(b"(?:%b%b\\n)*" % (cells, cell), block, re.DOTALL)
    assert records is not None
    return records.end(), bool(re.match(b"%b%b[^\\n]" % (cells, quoted), block[records.end() :], re.DOTALL))
