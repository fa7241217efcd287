"""The errors that a user can act on. Each message names its cause."""


class FewsightError(Exception):
    """Something about the input or the set-up is wrong, as opposed to a bug."""


class CodedError(FewsightError):
    """`code` is stable and meant for programs."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class ImageError(CodedError):
    """These bytes can't be read as a picture."""

    def detached(self) -> "ImageError":
        """For keeping: without the traceback, which holds the file's bytes."""
        return ImageError(self.code, self.message)


class CheckpointError(FewsightError):
    """A checkpoint is missing, damaged, or from a newer release."""


class BackboneError(FewsightError):
    """A pretrained backbone can't be fetched or loaded."""


class DeviceError(FewsightError):
    """The requested device is not there, or has too little memory for one image."""
