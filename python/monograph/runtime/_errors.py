"""The runtime's own exceptions."""


class DeviceFault(RuntimeError):
    """A call failed a check on the device, ran too many trips, or was cancelled."""


class DeadInputError(RuntimeError):
    """A tensor whose address a graph holds has been freed or moved."""


class StaleProgramError(DeadInputError):
    """The module or function that a program was traced from has changed since."""


class OutOfMemoryError(RuntimeError):
    """A pool could not get memory. Everything is still usable."""


class DeferredCallError(RuntimeError):
    """A call that was queued before the runtime started has failed."""


def stale(problem: object) -> StaleProgramError:
    return StaleProgramError(
        f"the program no longer matches its source: {problem} since it was compiled; undo that, or"
        " compile it again"
    )
