"""The workloads in the form that each peer runs best in. Every peer is optional."""
