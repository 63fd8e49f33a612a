import os


def seeds(count):
    """The first `count`, or those that ISOTACH_TEST_SEEDS gives as start:stop."""
    return range(*map(int, os.environ.get("ISOTACH_TEST_SEEDS", f"0:{count}").split(":")))
