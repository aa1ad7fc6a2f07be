"""Factorization of contiguously stored strings (the Arrow layout), with no Python object per row."""
import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy

from simd cimport prefetch
from views cimport get_byte_pointer


cdef enum:
    BATCH_SIZE = 32  # strings whose slots are prefetched before the first lookup

ctypedef fused offset:
    int32_t
    int64_t

cdef struct Slot:
    uint64_t head, tail  # the first and last 8 bytes, which are all of a short string
    int32_t size, code_plus_one  # the code is 0 while the slot is empty

cdef struct Entry:  # the first occurrence of a string
    const uint8_t* text
    int32_t size
    uint64_t hash


cdef inline uint64_t mix_hash(uint64_t hash, uint64_t word) noexcept nogil:
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ull
    return (hash ^ (hash >> 32)) * 0xD6E8FEB86659FD93ull


cdef inline uint64_t hash_string(const uint8_t* text, int32_t size, uint64_t salt, Slot* key) noexcept nogil:
    """Write the key of `text` to `key`, and return its hash."""
    cdef uint64_t word
    cdef int32_t index
    key[0] = Slot(0, 0, size, 0)
    if size >= 8:
        memcpy(&key.head, text, 8)
        memcpy(&key.tail, text + size - 8, 8)
    elif size >= 4:
        memcpy(&key.head, text, 4)
        memcpy(&key.tail, text + size - 4, 4)
    elif size:
        key.head = text[0] | text[size >> 1] << 8 | text[size - 1] << 16
    for index in range(8, size - 8, 8):
        memcpy(&word, text + index, 8)
        salt = mix_hash(salt, word)
    return mix_hash(mix_hash(salt + size, key.head), key.tail)


@cython.final
cdef class StringFactorizer:
    """A hash table that assigns codes in order of first appearance, over any number of chunks. Not thread-safe."""

    cdef Slot* table
    cdef Entry* entries
    cdef int bits
    cdef int64_t n_distinct
    cdef uint64_t salt
    cdef list texts  # keeps the pointers valid
    cdef uint64_t[::1] memory  # backs `table` and `entries`; NumPy's huge pages reduce page faults

    def __cinit__(self, uint64_t salt):
        self.salt, self.texts = salt, []

    cdef int grow_table(self) except -1 nogil:
        cdef int bits = max(self.bits + 1 + (self.bits < 16), 8)
        cdef uint64_t old_index, index, size = 1ull << bits
        cdef uint64_t[::1] memory
        with gil:
            if bits > 32:  # the codes have 31 bits
                raise MemoryError()
            memory = np.zeros((size * sizeof(Slot) + size // 2 * sizeof(Entry)) // 8, np.uint64)
        cdef Slot* table = <Slot*>&memory[0]
        cdef Entry* entries = <Entry*>(table + size)
        if self.table:
            memcpy(entries, self.entries, self.n_distinct * sizeof(Entry))
        for old_index in range(1ull << self.bits if self.table else 0):
            if self.table[old_index].code_plus_one:
                index = entries[self.table[old_index].code_plus_one - 1].hash >> (64 - bits)
                while table[index].code_plus_one:
                    index = (index + 1) & (size - 1)
                table[index] = self.table[old_index]
        self.memory, self.table, self.entries, self.bits = memory, table, entries, bits
        return 0

    cdef inline int32_t find_or_insert(self, const uint8_t* text, Slot key, uint64_t hash) noexcept nogil:
        cdef uint64_t index = hash >> (64 - self.bits)
        cdef Slot* slot = self.table + index
        while slot.code_plus_one:
            if (slot.head == key.head) & (slot.tail == key.tail) & (slot.size == key.size) and (
                key.size <= 16 or memcmp(self.entries[slot.code_plus_one - 1].text, text, key.size) == 0
            ):
                return slot.code_plus_one - 1
            index = (index + 1) & ((1ull << self.bits) - 1)
            slot = self.table + index
        self.entries[self.n_distinct] = Entry(text, key.size, hash)
        self.n_distinct += 1
        slot[0] = Slot(key.head, key.tail, key.size, <int32_t>self.n_distinct)
        return slot.code_plus_one - 1

    def add_chunk(self, const offset[::1] offsets, const uint8_t[::1] text, int32_t[::1] codes):
        """Write the `codes` of one chunk. `offsets` is non-decreasing and within `text`, with steps below 2^31."""
        cdef Slot[BATCH_SIZE] keys
        cdef uint64_t[BATCH_SIZE] hashes
        cdef Py_ssize_t i, n, start = 0
        self.texts.append(text)
        with nogil:
            while start < codes.shape[0]:
                if 3 * (self.n_distinct + BATCH_SIZE) > 1ll << self.bits:
                    self.grow_table()
                n = min(<Py_ssize_t>BATCH_SIZE, codes.shape[0] - start)
                for i in range(n):
                    hashes[i] = hash_string(get_byte_pointer(text) + offsets[start + i],
                                            <int32_t>(offsets[start + i + 1] - offsets[start + i]), self.salt, keys + i)
                    prefetch(self.table + (hashes[i] >> (64 - self.bits)))
                for i in range(n):
                    codes[start + i] = self.find_or_insert(get_byte_pointer(text) + offsets[start + i], keys[i],
                                                           hashes[i])
                start += n

    def merge(self, StringFactorizer other, int32_t[::1] codes):
        """Add the strings of `other`, which has the same salt, and write to `codes` their codes in this table."""
        cdef Slot key
        cdef Entry entry
        cdef Py_ssize_t code
        self.texts += other.texts
        with nogil:
            for code in range(other.n_distinct):
                if 3 * (self.n_distinct + 1) > 1ll << self.bits:
                    self.grow_table()
                if code + BATCH_SIZE < other.n_distinct:
                    prefetch(self.table + (other.entries[code + BATCH_SIZE].hash >> (64 - self.bits)))
                    prefetch(other.entries[code + BATCH_SIZE].text)
                entry = other.entries[code]
                hash_string(entry.text, entry.size, self.salt, &key)
                codes[code] = self.find_or_insert(entry.text, key, entry.hash)

    def __len__(self):
        return self.n_distinct

    def read_sort_keys(self, uint64_t[::1] keys):
        """Write the 8 bytes after the strings' common prefix, big-endian: sorting by them nearly sorts the strings."""
        cdef Entry* entries = self.entries
        cdef Py_ssize_t code, i, start = entries[0].size if self.n_distinct else 0
        cdef uint64_t key
        with nogil:
            for code in range(self.n_distinct):
                i = 0
                while i < min(start, entries[code].size) and entries[code].text[i] == entries[0].text[i]:
                    i += 1
                start = i
            for code in range(self.n_distinct):
                key = 0
                for i in range(start, start + 8):
                    key = key << 8 | (entries[code].text[i] if i < entries[code].size else 0)
                keys[code] = key

    def decode_strings(self, const int64_t[::1] codes):
        """Return the string of each of `codes`, which are in range."""
        cdef Py_ssize_t i
        cdef Entry* entries = self.entries
        cdef list strings = []
        for i in range(codes.shape[0]):
            if i + BATCH_SIZE < codes.shape[0]:
                prefetch(entries + codes[i + BATCH_SIZE])
                prefetch(entries[codes[i + BATCH_SIZE // 2]].text)
            strings.append((<const char*>entries[codes[i]].text)[:entries[codes[i]].size].decode())
        return strings
