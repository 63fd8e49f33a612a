"""What Python's operators, attributes and built-in functions do to traced values."""
