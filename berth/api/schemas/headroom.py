from berth.api.schemas.kinds import check_headroom

__all__ = ["check_headroom"]
