"""Services that every layer uses: validation, threads, progress, resource limits and atomic file writes."""
