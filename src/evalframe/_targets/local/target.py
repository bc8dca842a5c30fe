"""`ef.local`: a chat target that brings its own server."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from evalframe._core import Call, Capabilities, Content, Rejected, Target
from evalframe._core.addresses import serving
from evalframe._core.errors import refuse_options, whole_number
from evalframe._core.plain import digest
from evalframe._core.target import Respond
from evalframe._targets.chat import NOT_OPTIONS, chat
from evalframe._targets.faults import classify
from evalframe._targets.local.server import (
    Server,
    ServerSettings,
    busy_servers,
    server_command,
    shared_server,
)
from evalframe._targets.local.weights import Weights, find_weights
from evalframe._targets.threads import in_thread

_FOR_ENDPOINTS = "It starts a server of its own. For one that is running, use ef.chat."
# The server ignores request fields that it doesn't know, so these would silently do nothing.
_NOT_OPTIONS = {
    **NOT_OPTIONS,
    **dict.fromkeys(("base_url", "api_key", "client", "extra_headers"), _FOR_ENDPOINTS),
    **dict.fromkeys(("n_ctx", "num_ctx", "ctx_size", "context_size"), "Use `context_length=`."),
    **dict.fromkeys(("quant", "quantisation", "filename"), "Use `quantization=`."),
    "n_threads": "Use `threads=`.",
    "max_new_tokens": "Use `max_tokens=`.",
    "cache_prompt": "A remembered prompt would make repetitions look faster than they are.",
}
_NUMBERS = {"temperature", "top_p", "top_k", "min_p", "max_tokens", "seed"}


def local(
    model: str | PathLike[str],
    *,
    quantization: str | None = None,
    context_length: int = 8192,
    threads: int | None = None,
    system: Content | None = None,
    template: str | None = None,
    **options: Any,
) -> "LocalModel":
    """An open model on this computer, with no key. Nothing is fetched or started until a run.

    Parameters
    ----------
    model
        The path of a GGUF file, a GGUF repository on the Hugging Face Hub, or one of
        ``"SmolLM2-135M"``, ``"SmolLM2-360M"`` and ``"SmolLM2-1.7B"``.
    quantization
        Which of a repository's files to use, such as ``"Q8_0"``. The default is ``"Q4_K_M"``
        or the nearest that there is. ``"owner/name:Q8_0"`` says the same.
    context_length
        Tokens of prompt and answer together, up to the model's own limit.
    threads
        The default is one for each physical core, up to eight.
    system, template, **options
        As in `chat`: the system message, the text of each user message, and fields of the
        request such as ``temperature`` and ``max_tokens``.

    Returns
    -------
    LocalModel
        A target for `run`, a suite or a judge. It answers one call at a time, and has no price.
        Its ``serve()`` gives an address for a client of your own.

    Notes
    -----
    Sampling has llama.cpp's defaults unless the file has its own: ``temperature=0.8``,
    ``top_k=40``, ``top_p=0.95`` and ``min_p=0.05``. A ``seed`` given here makes all repetitions
    alike. A JSON schema in ``response_format`` is enforced token by token. On a busy machine, fewer
    `threads` are faster.

    Downloads are kept in ``hub`` under ``HF_HOME``, by default ``~/.cache/huggingface``, and the
    files that are served in ``assets/evalframe``. Delete a model's folder there to get a newer
    revision. For a gated repository, run ``hf auth login`` first. A store sees a change of
    repository, quantization, file or options, but not of llama.cpp's build or a repository's
    revision.

    Configurations of one model share a server if `context_length` and `threads` agree. If the
    download or the start fails, or the server dies, the run raises `RunStopped`. A prompt that is
    too long, or a tool call that the server can't parse, fails its trial.

    With ``serve()``, sampling options belong to your client. Put ``127.0.0.1`` in ``NO_PROXY`` if
    you have a proxy, and give Agent Framework's ``OpenAIChatClient`` the option ``"store": False``,
    since llama.cpp keeps no conversations. SmolLM2's published chat template drops tools, so it is
    served with one that has them. The 360M model calls simple tools, though not always the right
    one, and the 135M model only after an example.

    Examples
    --------
    >>> local("SmolLM2-135M", temperature=0, max_tokens=32)
    local('SmolLM2-135M-Instruct')

    See Also
    --------
    chat : A model on a server that is running already, such as Ollama's or vLLM's.
    """
    refuse_options("ef.local", options, _NOT_OPTIONS)
    for name in _NUMBERS & options.keys():
        # The server would fall back to its default, and say so only in its log.
        if not isinstance(options[name], Real | None):
            raise TypeError(f"`{name}` must be a number, got {options[name]!r}.")
    context_length = whole_number("context_length", context_length, 1, 2**24)
    threads = None if threads is None else whole_number("threads", threads, 1, 512)
    weights = find_weights(model, quantization)
    server_command()  # raises now if there is no server to start
    request = {"system": system, "template": template, **options}
    return LocalModel(weights, context_length, threads, request)


class LocalModel(Target):
    """What `local` returns. Pass it to `run`, or point a client of your own at `serve`."""

    reports = frozenset({"tool_calls", "usage"})
    listed = False
    portable = False
    # Two calls at once would share the cores, and each would be timed with the other's work.
    slots = 1
    queue = "local"

    def __init__(
        self, weights: Weights, context_length: int, threads: int | None, request: dict[str, Any]
    ) -> None:
        self.name = self.model = weights.name
        self._weights, self._request = weights, request
        self._context_length, self._threads = context_length, threads
        self._unconnected = self._chat("http://127.0.0.1")  # checks the request's options now
        self.needs, self.requires = self._unconnected.needs, self._unconnected.requires

    def __repr__(self) -> str:
        return f"local({self.name!r})"

    def describe(self) -> dict[str, Any]:
        chat_template = self._weights.chat_template
        request = self._unconnected.describe()
        return {
            "kind": "local",
            **self._weights.identity(),
            "chat_template": chat_template and digest(chat_template.read_text(encoding="utf-8")),
            "context_length": self._context_length,
            **{name: request[name] for name in ("system", "template", "options")},
            **({} if request["kind"] == "chat" else {"api": request["kind"]}),
        }

    def capabilities(self) -> Capabilities:
        return self._unconnected.capabilities()

    @contextmanager
    def serve(self) -> Iterator[str]:
        """Serve the model for the length of a ``with`` block, and give its base URL.

        Any OpenAI client can use it, with any key and model name. It answers one request at a
        time, so run an agent that uses it with ``concurrency=1``.
        """
        if given := [name for name, value in self._request.items() if value is not None]:
            raise ValueError(
                f"With serve(), your client writes the requests, so `{given[0]}` would have no "
                "effect on ef.local. Give it to the client."
            )
        with self._server(self._weights.fetch()) as server:
            server.wait_until_warm()
            with serving(server.base_url, f"ef.local {digest(self.describe())}"):
                yield server.base_url

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        async def respond(call: Call) -> str:
            for other in busy_servers():
                await in_thread(other.wait_until_idle)  # `ask` starts the clock anew
            server.busy = True  # and it stays so if this call is cancelled
            try:
                text = await ask(call)
            except Rejected as error:
                raise self._refusal(error) from None
            except Exception:
                await in_thread(server.check_alive, "has died", 1)
                raise
            server.busy = False
            return text

        with self._server(await in_thread(self._weights.fetch)) as server:
            await in_thread(server.wait_until_warm)
            async with self._chat(server.base_url).open() as ask:
                yield respond

    def _server(self, file: Path) -> AbstractContextManager[Server]:
        name, chat_template = self._weights.name, self._weights.chat_template
        return shared_server(
            ServerSettings(file, name, chat_template, self._context_length, self._threads)
        )

    def _chat(self, base_url: str) -> Target:
        return chat(self._weights.name, base_url=base_url, api_key="", **self._request)

    def _refusal(self, error: Rejected) -> Exception:
        """It is never an outage: the server is ours, and retrying would hide the model's fault."""
        body = error.body if isinstance(error.body, dict) else {}
        if body.get("type") != "exceed_context_size_error":
            return ValueError(str(error)) if classify(error).owner == "outage" else error
        held = body.get("n_ctx", self._context_length)
        way_out = "Shorten it, or raise `context_length=` if the model can take more."
        if held < self._context_length:
            way_out = "That is the model's own limit, so shorten the prompt."
        return ValueError(
            f"The prompt has {body.get('n_prompt_tokens', 'too many')} tokens, but the context of "
            f"{self.name} holds {held}. {way_out}"
        )
