"""Bayesian personalized ranking: SGD on -log sigmoid(score of a positive item - score of a negative item)."""
cimport cython
from libc.math cimport expf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free

from lcg_step cimport AffineMap, apply_map, compute_jump, scale_to_range
from simd cimport LANES, prefetch_bytes, real, v_add, v_fma, v_load, v_mul, v_splat, v_store, v_sum, vec
from views cimport get_int32_pointer, get_real_pointer, get_row_pointer


cdef enum:
    PREFETCH_DISTANCE = 4
    SHORT_HISTORY = 40
    MAX_DRAWS = 32  # a positive is skipped after this many consecutive rejected negative samples

cdef struct Triple:
    int32_t positive, negative
    real weight


@cython.final
cdef class Trainer:
    """The positive interactions and the parameters, bound once. Factor rows are padded to cache lines."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] items
    cdef const real[::1] weights, item_bias
    cdef const real[:, ::1] item_factors
    cdef real[:, ::1] user_factors
    cdef double regularization
    cdef Py_ssize_t max_row_size

    def __init__(self, positives, Py_ssize_t max_row_size, user_factors, item_factors, item_bias,
                 double regularization):
        self.offsets, self.items, self.weights = positives.indptr, positives.indices, positives.data
        self.max_row_size = max_row_size
        self.user_factors, self.item_factors, self.item_bias = user_factors, item_factors, item_bias
        self.regularization = regularization

    def train_block(self, const int32_t[::1] users, const int32_t[::1] partition, const uint8_t[::1] item_to_partition,
                    uint8_t partition_index, double learning_rate, uint32_t state):
        """Take one step per positive of `users` in one item partition, with a negative from the same partition.

        It writes to the item arrays, which are declared const so that `fit_users` can accept memory-mapped arrays.
        """
        cdef Triple* triples = self.allocate_triples()
        cdef Py_ssize_t index, n, width = self.user_factors.shape[1]
        with nogil:
            for index in range(users.shape[0]):
                if index + 1 < users.shape[0]:
                    prefetch_bytes(get_int32_pointer(self.items) + self.offsets[users[index + 1]], 512)
                    prefetch_bytes(&self.user_factors[users[index + 1], 0], width * sizeof(real))
                n = self.sample_triples(users[index], get_int32_pointer(partition), partition.shape[0],
                                        &item_to_partition[0],
                                        partition_index, &state, triples)
                if width == 64:  # a constant width lets the compiler unroll the loops
                    self.apply_updates(users[index], triples, n, learning_rate, True, 64)
                else:
                    self.apply_updates(users[index], triples, n, learning_rate, True, width)
        free(triples)

    def fit_users(self, Py_ssize_t start, Py_ssize_t stop, const int32_t[::1] partition,
                  const double[::1] learning_rates, uint32_t initial_state):
        """Train only the factors of users `start` to `stop`, one epoch per learning rate, each from `initial_state`.

        A short history takes several passes at a fraction of the learning rate, which reduces the sampling variance.
        """
        cdef Triple* triples = self.allocate_triples()
        cdef Py_ssize_t user, n, epoch, passes
        cdef uint32_t state
        with nogil:
            for user in range(start, stop):
                state = initial_state
                passes = 1 + SHORT_HISTORY // (1 + self.offsets[user + 1] - self.offsets[user])
                for epoch in range(learning_rates.shape[0] * passes):
                    n = self.sample_triples(user, get_int32_pointer(partition), partition.shape[0], NULL, 0, &state,
                                            triples)
                    self.apply_updates(user, triples, n, learning_rates[epoch // passes] / passes, False,
                                       self.user_factors.shape[1])
        free(triples)

    cdef Triple* allocate_triples(self) except NULL:
        """Allocate one user's triples, followed by a zeroed flag per item."""
        cdef Triple* triples = <Triple*>calloc((self.max_row_size + 1) * sizeof(Triple) + self.item_bias.shape[0], 1)
        if triples == NULL:
            raise MemoryError()
        return triples

    cdef inline Py_ssize_t sample_triples(self, Py_ssize_t user, const int32_t* partition, Py_ssize_t partition_size,
                                          const uint8_t* item_to_partition, uint8_t partition_index, uint32_t* state,
                                          Triple* triples) noexcept nogil:
        """Write the shuffled positives of `user` in the partition, each with a sampled negative. Return their count."""
        cdef uint8_t* is_positive = <uint8_t*>(triples + self.max_row_size + 1)
        cdef const int32_t* items = get_int32_pointer(self.items)
        cdef const real* weights = get_real_pointer(self.weights)
        cdef AffineMap step = compute_jump(1)
        cdef Py_ssize_t index, sample, _attempt, n = 0
        for index in range(self.offsets[user], self.offsets[user + 1]):
            triples[n].positive, triples[n].weight = items[index], weights[index]
            n += item_to_partition == NULL or item_to_partition[items[index]] == partition_index
        for index in range(n):
            is_positive[triples[index].positive] = True
            state[0] = apply_map(step, state[0])
            sample = scale_to_range(state[0], index + 1)
            triples[index], triples[sample] = triples[sample], triples[index]
        for index in range(n):
            triples[index].negative = -1
            for _attempt in range(MAX_DRAWS if n < partition_size else 0):
                state[0] = apply_map(step, state[0])
                sample = partition[scale_to_range(state[0], partition_size)]
                if not is_positive[sample]:
                    triples[index].negative = <int32_t>sample
                    break
        for index in range(n):
            is_positive[triples[index].positive] = False
        return n

    cdef inline void apply_updates(self, Py_ssize_t user, const Triple* triples, Py_ssize_t n, double learning_rate,
                                   const bint update_items, Py_ssize_t width) noexcept nogil:
        cdef real* p = &self.user_factors[user, 0]
        cdef real* factors = get_row_pointer(self.item_factors, 0)
        cdef real* bias = get_real_pointer(self.item_bias)
        cdef real* positive
        cdef real* negative
        cdef vec products, old_p, old_positive, old_negative
        cdef real margin, step, decay
        cdef Py_ssize_t index, i
        for index in range(n):
            if index + PREFETCH_DISTANCE < n:
                prefetch_bytes(factors + triples[index + PREFETCH_DISTANCE].positive * width, width * sizeof(real))
                prefetch_bytes(factors + max(triples[index + PREFETCH_DISTANCE].negative, 0) * width,
                               width * sizeof(real))
            if triples[index].negative < 0:
                continue
            positive, negative = factors + triples[index].positive * width, factors + triples[index].negative * width

            # margin = b_i - b_j + p . (q_i - q_j)
            products = v_splat(0)
            for i in range(width // LANES):
                products = v_fma(v_load(p + i * LANES), subtract_vectors(positive + i * LANES, negative + i * LANES),
                                 products)
            margin = bias[triples[index].positive] - bias[triples[index].negative] + v_sum(products)

            # With step = learning_rate weight sigmoid(-margin), all from the old values:
            # p = decay p + step (q_i - q_j);  q_i = decay q_i + step p;  q_j = decay q_j - step p
            step = <real>learning_rate * triples[index].weight / (1 + expf(margin))
            decay = <real>(1 - learning_rate * triples[index].weight * self.regularization)
            for i in range(width // LANES):
                old_p = v_load(p + i * LANES)
                old_positive, old_negative = v_load(positive + i * LANES), v_load(negative + i * LANES)
                products = subtract_vectors(positive + i * LANES, negative + i * LANES)
                v_store(p + i * LANES, v_fma(v_splat(step), products, v_mul(v_splat(decay), old_p)))
                if update_items:
                    v_store(positive + i * LANES, v_fma(v_splat(step), old_p, v_mul(v_splat(decay), old_positive)))
                    v_store(negative + i * LANES, v_fma(v_splat(-step), old_p, v_mul(v_splat(decay), old_negative)))
            if update_items:
                bias[triples[index].positive] = decay * bias[triples[index].positive] + step
                bias[triples[index].negative] = decay * bias[triples[index].negative] - step


cdef inline vec subtract_vectors(const real* a, const real* b) noexcept nogil:
    return v_add(v_load(a), v_mul(v_splat(-1), v_load(b)))
