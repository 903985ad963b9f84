"""Who answers under a name, which decides whose stored samples may be reused."""

import json
from dataclasses import dataclass
from typing import Any

from llmlab.backends.identity import whole_fingerprints
from llmlab.client.client import Client
from llmlab.protocol import Emit, ModelInfo
from llmlab.store.store import Store


@dataclass(frozen=True)
class Origin:
    key: str  # tells this model's stored samples from another's
    headers: str  # the digest of those that may pick the model
    confirmed: bool  # by the server, just now


async def origin_of(client: Client, emit: Emit) -> Origin:
    url, headers = client.target.url or "", client.dispatcher.backend.headers_digest
    if url and not client.target.profile.self_hosted:
        return Origin(url, headers, True)
    # The same name or URL may be another model than it was yesterday.
    reported = await client.model_info(emit, refresh=True)
    name = _stored_name(client.store, client, headers, reported) if url and client.store else reported.fingerprint
    return Origin(url + name, headers, bool(reported.fingerprint))


def _stored_name(store: Store, client: Client, headers: str, reported: ModelInfo) -> str:
    """The name that a model's samples are stored under. It outlives a failed look-up, the first one included."""
    url, model = client.target.url, client.target.model
    key = json.dumps(["models", url, model, headers])
    # Store format 1 kept only the last model's name, which is a fingerprint of its whole entry.
    former = (store.finding(f"fingerprint of {model} at {url}") or {}).get("fingerprint", "")
    known: dict[str, Any] = dict(store.finding(key) or {"last": former, "names": {}})
    if not reported.fingerprint:
        return str(known["last"])
    if reported.fingerprint not in known["names"]:
        whole = whole_fingerprints(reported.entry)
        is_the_first = not known["names"] and (not former or former in whole)
        known["names"][reported.fingerprint] = former if is_the_first else whole[0]
    known["last"] = known["names"][reported.fingerprint]
    store.add_finding(key, known)
    return str(known["last"])
