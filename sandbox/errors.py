"""The sandbox's one error."""


class SandboxError(Exception):
    """Its message says what went wrong and what to do."""
