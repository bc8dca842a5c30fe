"""An embedding model as a target, so that its calls share the engine's retries, limits and cost."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from evalframe._core import Call, Span, Target, text_of
from evalframe._core.callables import name_of
from evalframe._core.fingerprint import fingerprint
from evalframe._core.plain import plain
from evalframe._core.target import Respond
from evalframe._targets.chat import request_fields
from evalframe._targets.endpoint import EndpointTarget, endpoint_of
from evalframe._targets.protocols.base import Decoder, Json, Route, bearer
from evalframe._targets.protocols.usage import note_charge, token_count
from evalframe._targets.threads import call_sync_or_async

Embed = Callable[[Call, list[str]], Awaitable[Any]]

_ROUTE = Route("embeddings", bearer, "embeddings", ("model", "input", "encoding_format"))
_OF_ENDPOINT = ("base_url", "api_key", "client", "extra_headers", "extra_query")


def embedder(model: str | Callable[..., Any], options: Json) -> Target:
    """Adapt the name of a model at an endpoint, or a function from texts to vectors."""
    if isinstance(model, str) and model.strip():
        fields = dict(options)
        given = {name: fields.pop(name, None) for name in _OF_ENDPOINT}
        endpoint = endpoint_of(**given, model=model)
        return _EmbeddingModel("embedding", model, endpoint, plain(request_fields(fields)))
    if not callable(model) or isinstance(model, type):
        raise TypeError(
            "`model` is the endpoint's name for an embedding model, or a function from a list of "
            f"texts to their vectors, got {model!r}."
        )
    if options:
        raise TypeError(f"`{min(options)}` is for an endpoint, but `model` is a function.")
    return _EmbeddingFunction(model)


def _responder(embed: Embed) -> Respond:
    """Answers a JSON list of texts with the cosine of the first to each other one.

    The vectors themselves would multiply the size of a store.
    """

    async def respond(call: Call) -> str:
        texts = json.loads(text_of(call.messages[-1]["content"]))
        vectors = np.asarray(await embed(call, texts), dtype=float)
        if vectors.ndim != 2 or len(vectors) != len(texts):
            raise ValueError(
                f"Embedding a list of {len(texts)} texts must give one vector for each, "
                f"got the shape {vectors.shape}."
            )
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise ValueError("An embedding is all zeros or not finite, so it has no direction.")
        first, *others = vectors / lengths
        return json.dumps([float(first @ other) for other in others])

    return respond


class _EmbeddingFunction(Target):
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.name = fn, name_of(fn)

    def describe(self) -> dict[str, Any]:
        return {"kind": "embedding function", "code": fingerprint(self.fn)}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        yield _responder(lambda _, texts: call_sync_or_async(self.fn, texts))


class _EmbeddingModel(EndpointTarget):
    reports = frozenset({"usage"})

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        async def embed(call: Call, texts: list[str]) -> list[list[float]]:
            decoder = _Vectors(call, self.model)
            body = {"model": self.model, "input": texts, **self.options}
            if self._endpoint.client is not None:
                body["encoding_format"] = "float"  # the SDK would ask for Base64
            await post(body, decoder)
            decoder.flush()
            return decoder.vectors

        async with self._endpoint.connect(_ROUTE) as post:
            yield _responder(embed)


class _Vectors(Decoder):
    def __init__(self, call: Call, model: str) -> None:
        super().__init__(call, model)
        self.streamed = False
        self.vectors: list[list[float]] = []

    def read_whole(self, body: Json) -> None:
        usage = body.get("usage") or {}
        used = token_count(usage.get("prompt_tokens")) or None
        span = Span("model", self.span.name, input_tokens=used, output_tokens=0)
        note_charge(span, usage)
        self.call.spans.append(span)
        rows = sorted(body["data"], key=lambda row: row.get("index", 0))
        self.vectors = [row["embedding"] for row in rows]
