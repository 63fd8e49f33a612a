"""Facts about IR, each found in one place: ranges, footprints, dependence, liveness and cost."""
