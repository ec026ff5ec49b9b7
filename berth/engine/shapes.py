"""Asking the API server what the next pod of a Headroom's workload would be."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from berth.api.headroom import Headroom, TemplatePreview
from berth.api.meta import Json, Metadata, to_json
from berth.api.pod import Pod
from berth.api.preview import Preview
from berth.api.schemas.kinds import without_nulls
from berth.cluster.cache import Behind, Cache
from berth.engine.previews import preview_template, whole_workload
from berth.rules.headroom.wanting import needs_a_template_preview, workload_for
from berth.rules.workloads.replacement import to_reserve_for
from berth.rules.workloads.templating import next_replica


def look_at_the_template(key: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        headroom = snapshot[Headroom].get(key) if snapshot.has(Headroom) else None
        workload, known = headroom and workload_for(headroom, snapshot), snapshot[TemplatePreview].get(key)
        asks = headroom and needs_a_template_preview(headroom, snapshot, datetime.now(UTC))
    if headroom is None or workload is None:
        if known:
            cache.forget(known)
    elif asks:
        client = cache.client.retrying(0)
        whole = whole_workload(client, headroom.namespace, replace(headroom.workload, uid=workload.uid))
        if whole is None:
            raise Behind(f"{headroom.workload.kind} {workload.key} is gone")
        cache.note(
            template_preview(headroom, whole, lambda manifest: preview_template(client, manifest), datetime.now(UTC))
        )


def template_preview(
    headroom: Headroom, workload: Json, try_out: Callable[[Json], Preview], now: datetime
) -> TemplatePreview:
    uid, generation = workload["metadata"]["uid"], workload["metadata"].get("generation", 0)
    manifest = next_replica(without_nulls(workload["spec"]), headroom.namespace)
    maker = replace(headroom.workload, namespace="", uid=uid, controller=True)
    manifest["metadata"] |= {"generateName": f"{maker.name}-", "ownerReferences": [to_json(maker)]}
    answer = try_out(manifest)
    return TemplatePreview(
        Metadata(headroom.name, headroom.namespace, headroom.uid, creation_timestamp=now),
        uid,
        generation,
        to_reserve_for(msgspec.convert(manifest, Pod)),
        to_reserve_for(answer.replacement, admitted=answer.admitted),
        answer.admitted,
        answer.refusal or answer.over_quota,
    )
