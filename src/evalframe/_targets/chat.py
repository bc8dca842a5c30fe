"""A model behind an endpoint as a target, in whichever wire protocol the endpoint speaks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from string import Formatter
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from evalframe._core import Call, Capabilities, Case, Content, Message, Target, text_of
from evalframe._core.cells import folded
from evalframe._core.choices import LIST_NAMES, choice_columns, choices_of, lettered
from evalframe._core.errors import check_choice, refuse_options
from evalframe._core.plain import plain
from evalframe._core.target import ANSWERS, Input, Respond
from evalframe._core.trial import tool_name, tool_names
from evalframe._targets.endpoint import Endpoint, EndpointTarget, endpoint_of
from evalframe._targets.protocols import PROTOCOLS
from evalframe._targets.protocols.base import Json, Request, WireProtocol
from evalframe._targets.rejections import refused_fields

if TYPE_CHECKING:
    from anthropic import Anthropic, AsyncAnthropic
    from openai import AsyncOpenAI, OpenAI

Api = Literal["chat", "responses", "anthropic"]

NOT_OPTIONS = {
    "timeout": "Pass `timeout=` to ef.run.",
    "max_retries": "Pass `retries=` to ef.run.",
    "n": "Pass `repetitions=` to ef.run.",
    "messages": "The cases give the messages, and `system=` the instructions.",
    "api_version": 'Pass extra_query={"api-version": ...}, or client=AsyncAzureOpenAI(...).',
    "azure_endpoint": "Pass it as `base_url=`.",
}

# How the types begin of the tools that a model only asks for.
_RUN_BY_CALLER = (
    *("function", "custom", "namespace", "computer", "local_shell", "apply_patch"),
    *("bash_2", "text_editor_2", "memory_2"),
)

_SHOW_CONTEXT = (
    'To show them, give it template="{context}\\n\\n{query}". To grade what it says without them, '
    'give it template="{query}".'
)


def chat(
    model: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    api: Api = "chat",
    client: "OpenAI | AsyncOpenAI | Anthropic | AsyncAnthropic | None" = None,
    system: Content | None = None,
    template: str | None = None,
    **options: Any,
) -> Target:
    """A model behind an endpoint that speaks OpenAI's or Anthropic's protocol, streamed.

    Parameters
    ----------
    model
        The endpoint's name for the model, or on Azure the deployment's.
    base_url, api_key
        The address defaults to ``OPENAI_BASE_URL`` or OpenAI's own, and with ``api="anthropic"``
        to ``ANTHROPIC_BASE_URL`` or Anthropic's. The key defaults to the usual variable of the
        provider at that address, such as ``GROQ_API_KEY``, and is sent to no other.
    api
        ``"chat"`` for Chat Completions, ``"responses"``, or ``"anthropic"`` for Messages.
    client
        An SDK's client, sync or async, in place of the address and key. Its retries are turned off.
    system
        The system message, as text or as a list of content parts.
    template
        The text of each user message, with fields such as ``{query}``, ``{context}`` or a
        case's own column. Without one, the model gets the query alone.
    **options
        Fields of the request, such as ``temperature``; also ``extra_body``, ``extra_headers``
        and ``extra_query`` as in the SDK. With ``stream=False`` there is no time to first token.
        Chat Completions' names, such as ``max_tokens`` and ``response_format``, work with every
        `api`, and so do the protocol's own.

    Returns
    -------
    Target
        For `run`, a suite or a judge, under the name `model`. It reports usage, and the tool calls
        that the model asks for, which are not run. Nothing is sent until it is used.

    Notes
    -----
    With ``api="anthropic"``, ``max_tokens`` defaults to 16,000 plus any thinking budget. With
    ``api="responses"``, each request holds the whole conversation. If a server refuses a field that
    you did not set, such as ``stream_options``, the run's seed or a judge's schema, it is left out.

    On Azure, a dated ``extra_query={"api-version": ...}`` selects the older paths.
    ``AZURE_OPENAI_ENDPOINT`` is the default address where neither ``OPENAI_BASE_URL`` nor
    ``OPENAI_API_KEY`` is set. ``localhost`` is reached without a proxy, and a SOCKS proxy needs
    `client`.

    If a server hangs up within 0.25 s on a connection that was kept from an earlier call, the
    request is sent again at once, at most twice. That counts neither as an attempt nor as latency.

    For ``tokens_per_second``, the first chunk starts the clock, so its tokens are taken off by its
    share of the characters. A reply that arrives in one piece has no pace.

    Examples
    --------
    >>> chat("llama3.2", base_url="http://127.0.0.1:11434/v1", api_key="", temperature=0)
    chat('llama3.2')

    See Also
    --------
    local : An open model on this computer, with no server to set up.
    Target : To call a model in some other way.
    """
    if not isinstance(model, str) or not model.strip():
        raise TypeError(f"`model` is the endpoint's name for the model, got {model!r}.")
    refuse_options("ef.chat", options, NOT_OPTIONS)
    headers, query = options.pop("extra_headers", None), options.pop("extra_query", None)
    check_choice("api", api, list(PROTOCOLS))
    endpoint = endpoint_of(base_url, api_key, client, headers, query, api=api, model=model)
    target = Chat(model, endpoint, PROTOCOLS[api], system, template, options)
    _check_request(target, api)
    return target


def _check_request(target: "Chat", api: Api) -> None:
    """Settings that no request can be made of would fail every trial, as if the model had."""
    system, options = target.system, target.options
    try:
        PROTOCOLS[api].encode(
            Request(target.model, system, [], options.get("tools"), None, None, options)
        )
    except (TypeError, AttributeError, LookupError) as error:
        raise TypeError(
            f"With api={api!r}, no request can be made of `system` and the options "
            f"{sorted(options)} ({error}). Give them in the form that the API documents."
        ) from error


def request_fields(options: Json) -> Json:
    """The user's options as fields of a request: with `extra_body`, and without those of None."""
    fields = dict(options)
    fields.update(fields.pop("extra_body", None) or {})
    return {name: value for name, value in fields.items() if value is not None}


class Chat(EndpointTarget):
    reports = frozenset({"tool_calls", "usage"})

    def __init__(
        self,
        model: str,
        endpoint: Endpoint,
        protocol: WireProtocol,
        system: Content | None = None,
        template: str | None = None,
        options: Json | None = None,
    ) -> None:
        fields = plain(protocol.read_options(request_fields(options or {})))
        super().__init__(protocol.name, model, endpoint, fields)
        self._protocol, self.system, self.template = protocol, system, template
        self.needs = self.requires = _fields(template) - {"query"}

    def __repr__(self) -> str:
        return f"chat({self.model!r})"

    def capabilities(self) -> Capabilities:
        takes: set[Input] = {"history", "turns", "instructions", "tools"}
        if "context" in self.needs:
            takes.add("context")
        own = tool_names(self.options.get("tools") or ())
        # A template without the passages is the user's word that they are not to be shown.
        remedies: dict[Input, str] = {} if self.template else {"context": _SHOW_CONTEXT}
        hosted = _hosted_tools(self.options)
        return Capabilities(
            takes=takes, tool_use="asks", own_tools=own, hosted_tools=hosted, remedies=remedies
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Respond]:
        protocol = self._protocol
        unasked = protocol.optional_fields.difference(self.options)
        refused: set[str] = set()  # those of them that this server won't take

        async def respond(call: Call, without: frozenset[str] = frozenset()) -> str:
            request = self._request(call)
            body, decoder = protocol.encode(request), protocol.decoder(call, self.model)
            for name in refused | without:
                body.pop(name, None)
            decoder.sent, call.started = body, perf_counter()
            try:
                await post(body, decoder)
            except Exception as error:
                if named := refused_fields(error, unasked.intersection(body)):
                    return await respond(call, without | named)
                # Once the answer is whole, a lost connection costs only the token counts.
                if not decoder.complete:
                    raise
            refused.update(without)  # only now: a refusal may have just quoted the request
            if request.tools is not None:
                call.report["tools"] = request.tools
            call.note_system(self.system)
            return decoder.finish()

        async with self._endpoint.connect(protocol.route) as post:
            yield respond

    def _request(self, call: Call) -> Request:
        messages = call.messages
        if self.template:
            history, turns = messages[: len(call.case.history)], messages[len(call.case.history) :]
            messages = history + [_fill(self.template, message, call.case) for message in turns]
        tools = self.options.get("tools")
        if call.tools:
            lent = tool_names(call.tools)
            own = [tool for tool in tools or () if tool_name(tool) not in lent]
            tools = [*own, *call.tools]
        system = _with_instructions(self.system, call.instructions)
        return Request(self.model, system, messages, tools, call.seed, call.schema, self.options)


def _hosted_tools(options: Json) -> list[str]:
    """The tools that the provider runs itself. A type that we don't know may be one."""
    names = [
        tool_name(tool)
        for tool in options.get("tools") or ()
        if isinstance(tool, dict) and not tool.get("type", "function").startswith(_RUN_BY_CALLER)
    ]
    return names + [name for name in ("mcp_servers", "web_search_options") if name in options]


def _with_instructions(system: Content | None, instructions: str) -> Content | None:
    """As one message, since some chat templates reject two."""
    if not (system and instructions):
        return system or instructions
    if isinstance(system, str):
        return f"{system}\n\n{instructions}"
    return [*system, {"type": "text", "text": instructions}]


def _fields(template: str | None) -> frozenset[str]:
    if template is None:
        return frozenset()
    names = frozenset(name for _, name, _, _ in Formatter().parse(template) if name is not None)
    if "query" not in names or any(not name or set(name) & set(".[\"'") for name in names):
        raise ValueError(
            "`template` must hold {query}, and its other fields must name columns of the cases. "
            f"Write a literal brace twice. Got {template!r}."
        )
    if names & ANSWERS:
        raise ValueError("`template` can't show a model what is expected of it.")
    return names


def _fill(template: str, message: Message, case: Case) -> Message:
    if message["role"] != "user":
        return message
    content = message["content"]
    values = {name: case.get(name) for name in _fields(template)} | {"query": text_of(content)}
    for name in choice_columns(case, values):
        if folded(name) in LIST_NAMES:
            values[name] = lettered(choices_of(case) or ())
    for name, value in values.items():
        if value is None or isinstance(value, list):
            values[name] = "\n\n".join(map(str, value or ()))
    text = template.format_map(values)
    if isinstance(content, str):
        return {**message, "content": text}
    images = [part for part in content or () if part.get("type") != "text"]
    return {**message, "content": [{"type": "text", "text": text}, *images]}
