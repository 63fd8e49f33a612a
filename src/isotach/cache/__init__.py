"""The on-disk cache: keys, verified entries and locks. It knows nothing of what it stores.

`obtain` finds or builds an entry, once among all processes. `get_json` and `put_json` keep small
records (plans, tuning). `manage` and `bundle` serve the command line and are imported on demand.
"""

from isotach.cache.entry import Contents, Entry
from isotach.cache.keys import Key
from isotach.cache.settings import directory, mode
from isotach.cache.source import source_digest
from isotach.cache.store import (
    explain,
    get,
    get_json,
    miss_error,
    obtain,
    put,
    put_json,
    try_obtain,
    variants,
)

__all__ = [
    "Contents",
    "Entry",
    "Key",
    "directory",
    "explain",
    "get",
    "get_json",
    "miss_error",
    "mode",
    "obtain",
    "put",
    "put_json",
    "source_digest",
    "try_obtain",
    "variants",
]
