"""One exception for each status of the C API."""


class Error(Exception):
    """The base of every exception that the package raises itself."""


class UsageError(Error, ValueError):
    """A wrong option or call."""


class InputError(Error, ValueError):
    """A prompt or text that the model cannot take."""


class FileError(Error, OSError):
    """A file that is missing, unreadable or malformed."""


class UnsupportedError(Error):
    """Well-formed, but not implemented."""


class NetworkError(Error, OSError):
    """The hub is out of reach."""


class OutOfMemoryError(Error, MemoryError):
    """The host's or the device's memory is too small."""


class DeviceError(Error):
    """The device is missing, or failed."""


class NumericError(Error, ArithmeticError):
    """A weight or logit that is not finite."""


class CancelledError(Error):
    """The model was closed during the call."""


BY_STATUS: dict[int, type[Error]] = {
    1: UsageError,
    2: InputError,
    3: FileError,
    4: UnsupportedError,
    5: NetworkError,
    6: OutOfMemoryError,
    7: DeviceError,
    8: NumericError,
    9: CancelledError,
}
