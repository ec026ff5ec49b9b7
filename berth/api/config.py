"""The configuration and its defaults. docs/configuration.md explains each key."""

from datetime import timedelta

from msgspec import field

from berth.api.meta import Struct


class HoldConfig(Struct, frozen=True):
    image: str = "registry.k8s.io/pause:3.10"
    image_pull_secrets: tuple[str, ...] = ()
    labels: dict[str, str] = {}


class CollectionConfig(Struct, frozen=True):
    after: timedelta = timedelta(hours=24)
    scope: str = "created"


class MigrationConfig(Struct, frozen=True):
    default_ttl: timedelta = field(default=timedelta(minutes=30), name="defaultTTL")
    successor_timeout: timedelta = timedelta(minutes=10)


class Config(Struct, frozen=True):
    gate_timeout: timedelta = timedelta(seconds=60)
    handover_timeout: timedelta = timedelta(seconds=30)
    steering: str = "nominate"
    holds: HoldConfig = HoldConfig()
    garbage_collection: CollectionConfig = CollectionConfig()
    migration: MigrationConfig = MigrationConfig()
