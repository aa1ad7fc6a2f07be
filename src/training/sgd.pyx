"""Biased matrix factorization: SGD over one block of ratings, and the scores of given pairs."""
cimport cython
from libc.stdint cimport int32_t

from simd cimport LANES, dot, prefetch_bytes, real, v_fma, v_load, v_mul, v_splat, v_store, v_sum, vec
from views cimport get_int32_pointer, get_real_pointer, get_row_pointer


cdef enum:
    PREFETCH_DISTANCE = 16  # in ratings


@cython.final
cdef class Trainer:
    """One epoch's arrays, bound once so that starting a block is cheap. Factor rows are padded to cache lines."""

    cdef const int32_t[::1] users, items
    cdef const real[::1] residuals
    cdef real[:, ::1] user_factors, item_factors
    cdef real[::1] user_bias, item_bias
    cdef real rate, decay

    def __init__(self, users, items, residuals, user_factors, item_factors, user_bias, item_bias, double learning_rate,
                 double regularization):
        self.users, self.items, self.residuals = users, items, residuals
        self.user_factors, self.item_factors = user_factors, item_factors
        self.user_bias, self.item_bias = user_bias, item_bias
        self.rate, self.decay = <real>learning_rate, <real>(1 - learning_rate * regularization)

    def train_block(self, Py_ssize_t start, Py_ssize_t stop):
        """Apply one update per rating from `start` to `stop`, and return the sum of squared errors."""
        cdef Py_ssize_t width = self.user_factors.shape[1]
        cdef double squared_error
        with nogil:  # a constant width lets the compiler unroll the loops and keep both rows in registers
            if width == 16:
                squared_error = self.apply_updates(start, stop, 16)
            elif width == 32:
                squared_error = self.apply_updates(start, stop, 32)
            elif width == 64:
                squared_error = self.apply_updates(start, stop, 64)
            else:
                squared_error = self.apply_updates(start, stop, width)
        return squared_error

    cdef inline double apply_updates(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t width) noexcept nogil:
        cdef const int32_t* users = get_int32_pointer(self.users)
        cdef const int32_t* items = get_int32_pointer(self.items)
        cdef const real* residuals = get_real_pointer(self.residuals)
        cdef real* user_factors = get_row_pointer(self.user_factors, 0)
        cdef real* item_factors = get_row_pointer(self.item_factors, 0)
        cdef real* user_bias = get_real_pointer(self.user_bias)
        cdef real* item_bias = get_real_pointer(self.item_bias)
        cdef real* p
        cdef real* q
        cdef real error, step, rate = self.rate, decay = self.decay
        cdef vec products, old_p, old_q
        cdef Py_ssize_t index, i, user, item
        cdef double squared_error = 0
        for index in range(start, stop):
            if index + PREFETCH_DISTANCE < stop:
                prefetch_bytes(user_factors + users[index + PREFETCH_DISTANCE] * width, width * sizeof(real))
                prefetch_bytes(item_factors + items[index + PREFETCH_DISTANCE] * width, width * sizeof(real))
            user, item = users[index], items[index]
            p, q = user_factors + user * width, item_factors + item * width

            # e = (r - mean) - b_u - b_i - p . q
            products = v_splat(0)
            for i in range(width // LANES):
                products = v_fma(v_load(p + i * LANES), v_load(q + i * LANES), products)
            error = residuals[index] - user_bias[user] - item_bias[item] - v_sum(products)
            squared_error += <double>error * error

            # b = decay b + rate e;  p = decay p + rate e q;  q = decay q + rate e p, all from the old values
            step = rate * error
            user_bias[user] = decay * user_bias[user] + step
            item_bias[item] = decay * item_bias[item] + step
            for i in range(width // LANES):
                old_p, old_q = v_load(p + i * LANES), v_load(q + i * LANES)
                v_store(p + i * LANES, v_fma(v_splat(step), old_q, v_mul(v_splat(decay), old_p)))
                v_store(q + i * LANES, v_fma(v_splat(step), old_p, v_mul(v_splat(decay), old_q)))
        return squared_error


def score_pairs(const int32_t[::1] users, const int32_t[::1] items, const real[:, ::1] user_factors,
                const real[:, :] item_factors, const real[::1] user_bias, const real[:] item_bias, double[::1] out):
    """Write b_u + b_i + p_u . q_i for each pair to `out`. Rows of `item_factors` are contiguous, with any stride."""
    cdef Py_ssize_t index, n = users.shape[0], width = user_factors.shape[1]
    cdef double score
    with nogil:
        for index in range(n):
            if index + PREFETCH_DISTANCE < n and width:
                prefetch_bytes(get_row_pointer(user_factors, max(users[index + PREFETCH_DISTANCE], 0)),
                               width * sizeof(real))
                prefetch_bytes(&item_factors[max(items[index + PREFETCH_DISTANCE], 0), 0], width * sizeof(real))
            score = 0
            if users[index] >= 0:
                score += user_bias[users[index]]
            if items[index] >= 0:
                score += item_bias[items[index]]
            if users[index] >= 0 and items[index] >= 0 and width:
                score += dot(get_row_pointer(user_factors, users[index]), &item_factors[items[index], 0], width)
            out[index] = score
