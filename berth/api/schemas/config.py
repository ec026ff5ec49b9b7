"""The schema of the configuration file."""

import re
from typing import Any, cast

import msgspec
from marshmallow import ValidationError, fields
from marshmallow.validate import Length, Range

from berth.api import config
from berth.api.eviction import EvictionPolicy
from berth.api.schemas.fields import Duration, OneOf, describe
from berth.api.schemas.generation import Rule, Strict
from berth.api.schemas.profiles import PROFILE, have_distinct_names
from berth.api.schemas.selectors import LABEL_SELECTOR


class _CountOrPercentage(fields.Field[int | str]):
    def __init__(self, *, auto: bool = False) -> None:
        super().__init__()
        self._words = ["auto"] if auto else []

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int | str:
        text = str(value)
        if re.fullmatch(r"[1-9][0-9]{0,8}", text):
            return int(text)
        if re.fullmatch(r"([1-9][0-9]?|100)%", text) or text in self._words:
            return text
        # Zero means "no limit" in Koordinator and "none" in the descheduler, so it is refused as ambiguous.
        raise ValidationError(f"{value!r} must be a number from 1, or a percentage from 1% to 100%, which is no limit")


class _RunAsUser(fields.Field[int | str]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int | str:
        if value in ("auto", "image") or (type(value) is int and 0 < value < 2**31):
            return cast(int | str, value)
        raise ValidationError(f"{value!r} must be auto, image, or a UID other than root's")


CONFIG = Strict.of(
    config.Config,
    steering=OneOf("nominate", "pin"),
    holds=Strict.of(config.HoldConfig, image=Length(min=1), seek_class=Length(min=1), run_as_user=_RunAsUser()),
    garbage_collection=Strict.of(config.CollectionConfig, scope=OneOf("created", "all")),
    migration=Strict.of(
        config.MigrationConfig, eviction_policy=OneOf(*EvictionPolicy), deregistration_delay=Duration()
    ),
    interception=Strict.of(config.InterceptionConfig, descheduler_moves=Range(min=0), uncordoned_moves=Range(min=0)),
    rebalance=Strict.of(config.RebalanceConfig, load=Strict.of(config.LoadConfig, samples=Range(1, 100))),
    limits=Strict.of(
        config.Limits,
        total=_CountOrPercentage(),
        per_node=_CountOrPercentage(auto=True),
        per_namespace=_CountOrPercentage(),
        per_workload=_CountOrPercentage(auto=True),
        unavailable_per_workload=_CountOrPercentage(auto=True),
    ),
    protections=Strict.of(config.Protections, label_selector=LABEL_SELECTOR, namespace_selector=LABEL_SELECTOR),
    workloads=Rule(PROFILE, have_distinct_names),
    prices=Strict.of(config.Price, price=fields.Float(required=True, validate=Range(min=0))),
)()


def read_config(document: object) -> config.Config:
    """Raises ValueError with every problem, one to a line."""
    try:
        return msgspec.convert(CONFIG.load(document), config.Config)  # type: ignore[arg-type]
    except ValidationError as error:
        raise ValueError("\n".join(describe(error.messages))) from error
