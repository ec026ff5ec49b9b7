from berth.api.schemas.kinds import READERS

__all__ = ["READERS"]
