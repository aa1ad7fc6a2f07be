"""Detection of the last well-formed record in delimited text. pyarrow then parses the accepted prefix."""
from libc.stdint cimport uint8_t, uint64_t

from views cimport get_byte_pointer


cdef enum:
    NEWLINE = 10
    SPACE = 32
    QUOTE = 34

cdef enum:  # each state is the bit offset of its successor in a byte's row of the transition table
    RECORD_START = 0
    CELL_START = 6
    PLAIN = 12
    PLAIN_ESCAPE = 18
    QUOTED = 24
    QUOTED_ESCAPE = 30
    CLOSED = 36
    CLOSED_PADDING = 42
    MALFORMED = 48


cdef uint64_t get_next_state(int state, int byte, int separator, int escape) noexcept nogil:
    if state == MALFORMED:
        return MALFORMED
    if state == PLAIN_ESCAPE or state == QUOTED_ESCAPE:
        return PLAIN if state == PLAIN_ESCAPE else QUOTED
    if state == QUOTED:
        return CLOSED if byte == QUOTE else QUOTED_ESCAPE if byte == escape else QUOTED
    if byte == separator or byte == NEWLINE:
        return CELL_START if byte == separator else RECORD_START
    if byte == QUOTE and state != PLAIN and state != CLOSED_PADDING:  # after CLOSED, it is a doubled quote
        return QUOTED
    if state == CLOSED or state == CLOSED_PADDING:
        return CLOSED_PADDING if byte == SPACE else MALFORMED
    return PLAIN_ESCAPE if byte == escape else PLAIN


def find_record_end(const uint8_t[::1] block, uint8_t separator, int escape):
    """Return the offset after the last well-formed record, and whether text follows a closing quote after it.

    `block` ends with a newline. `escape` is the escape byte, or -1 if quotes are escaped only by doubling.
    """
    cdef const uint8_t* text = get_byte_pointer(block)
    cdef uint64_t[256] transitions
    cdef uint64_t state = RECORD_START
    cdef Py_ssize_t i, end = 0
    cdef int byte, source
    with nogil:
        for byte in range(256):
            transitions[byte] = 0
            for source in range(0, MALFORMED + 1, 6):
                transitions[byte] |= get_next_state(source, byte, separator, escape) << source
        for i in range(block.shape[0]):  # one shift per byte, and no branch
            state = transitions[text[i]] >> (state & 63)
            end = i + 1 if state & 63 == RECORD_START else end
    return end, state & 63 == MALFORMED
