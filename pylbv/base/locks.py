"""File locks that the kernel releases when their last holder exits, however it exits."""

import filelock


def try_lock(descriptor: int) -> bool:
    """Lock the file `descriptor`, or return False if it is locked. Processes that inherit it hold the lock too."""
    return filelock.lock_descriptor(descriptor, blocking=False)
