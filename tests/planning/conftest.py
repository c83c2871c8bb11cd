from tests.formats.conftest import folder

__all__ = ["folder"]
