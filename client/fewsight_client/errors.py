"""What a call may raise."""

from fewsight_client.results import Problem


class FewsightError(Exception):
    pass


class ApiError(FewsightError):
    """The server refused, or failed. `code` is stable, and `errors` names each image that can't be read."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.status, self.code, self.detail = problem.status, problem.code, problem.detail
        self.errors = problem.errors or []

    def __str__(self) -> str:
        return f"{self.detail} ({self.code})"


class UnreachableError(FewsightError):
    """No answer came. A change may or may not have landed."""


class ModelError(FewsightError):
    """A model's file can't be used. `code` is `unreadable_model`, `damaged_model` or `newer_model`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class ImageError(FewsightError):
    """One image can't be read, or a video at `time`."""

    def __init__(self, name: str, code: str, message: str, time: float | None = None) -> None:
        super().__init__(name, code, message, time)
        self.name, self.code, self.message, self.time = name, code, message, time

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"
