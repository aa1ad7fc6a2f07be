"""Shared routines of the dense search kernels. A score is one chain of multiply-adds over ascending dimensions."""
from collector cimport PANEL, Collector, get_eligible_mask
from simd cimport REAL_EPSILON, REAL_MIN, real, s_fma


cdef enum:
    INTERLEAVED_ROWS = 10
    MAX_SLOTS = 96  # queries that share one pass over the panels

cdef struct PanelScan:
    int[MAX_SLOTS] active  # the slots whose lists can still change
    Py_ssize_t n_active
    int[MAX_SLOTS] selected  # the active slots that need the current panel
    Py_ssize_t n_selected


cdef inline double compute_rounding_bound(double norm_product, Py_ssize_t width) noexcept nogil:
    """Return a bound on the rounding error of a dot product in any summation order, given `norm_product` = |q| |x|."""
    return (width + 8) * (2 * REAL_EPSILON * norm_product + REAL_MIN)


cdef inline void begin_scan(PanelScan* scan, Py_ssize_t n_slots) noexcept nogil:
    cdef Py_ssize_t i
    scan.n_active = n_slots
    for i in range(n_slots):
        scan.active[i] = <int>i


cdef inline bint select_slots(PanelScan* scan, Collector* collector, Py_ssize_t panel, const double* query_norms,
                              const double* panel_norm_bounds, Py_ssize_t width) noexcept nogil:
    """Select the slots whose results `panel` can change. Return False once no slot is active."""
    cdef Py_ssize_t i, n_kept = 0
    cdef double norm_product
    if panel % 4 == 0:  # Cauchy-Schwarz: no remaining item scores above |q| times the largest remaining norm
        for i in range(scan.n_active):
            norm_product = query_norms[scan.active[i]] * panel_norm_bounds[panel]
            scan.selected[n_kept] = scan.active[n_kept] = scan.active[i]
            n_kept += norm_product + compute_rounding_bound(norm_product, width) >= collector.thresholds[scan.active[i]]
        scan.n_active = scan.n_selected = n_kept
    if collector.candidate_filter.set_indices:  # a short candidate list has no item in most panels
        scan.n_selected = 0
        for i in range(scan.n_active):
            scan.selected[scan.n_selected] = scan.active[i]
            scan.n_selected += get_eligible_mask(collector, scan.active[i], panel * PANEL) << (64 - PANEL) != 0
    return scan.n_active > 0


cdef inline void score_rows_interleaved(const real* query, const real** rows, Py_ssize_t n, Py_ssize_t width,
                                        real* scores) noexcept nogil:
    """Score up to INTERLEAVED_ROWS `rows` together, which hides the latency of dependent multiply-adds."""
    cdef real[INTERLEAVED_ROWS] sums
    cdef Py_ssize_t i, d
    for i in range(n, INTERLEAVED_ROWS):
        rows[i] = rows[0]
    for i in range(INTERLEAVED_ROWS):
        sums[i] = 0
    for d in range(width):
        for i in range(INTERLEAVED_ROWS):
            sums[i] = s_fma(query[d], rows[i][d], sums[i])
    for i in range(INTERLEAVED_ROWS):
        scores[i] = sums[i]
