"""Many ranks over MPI."""
