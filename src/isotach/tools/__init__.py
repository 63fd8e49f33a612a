"""What users do with programs and their builds: cut out, profile, tune, compare, diagnose."""
