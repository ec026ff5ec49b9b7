from berth.api.schemas.kinds import check_drain, read_drain

__all__ = ["check_drain", "read_drain"]
