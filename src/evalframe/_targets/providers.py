"""From the address that a user gives to the one that is posted to, its key and its proxy."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, quote, urlsplit
from urllib.request import getproxies, getproxies_environment, proxy_bypass

from evalframe._core import Fatal
from evalframe._core.addresses import DEFAULT_PORTS


@dataclass(frozen=True, slots=True)
class Provider:
    hosts: tuple[str, ...]  # with their subdomains
    variables: tuple[str, ...]  # that usually hold its key, the best known first
    path: str = "/v1"  # for an address that has none
    states_charges: bool = False


OPENAI = Provider(("api.openai.com",), ("OPENAI_API_KEY",))
AZURE = Provider(
    tuple(
        f"{service}.azure.{cloud}"
        for service in ("openai", "cognitiveservices", "services.ai")
        for cloud in ("com", "us", "cn")
    ),
    ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_KEY"),
)
PROVIDERS = (
    OPENAI,
    AZURE,
    Provider(("api.anthropic.com",), ("ANTHROPIC_API_KEY",)),
    Provider(
        ("generativelanguage.googleapis.com",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "/v1beta/openai",
    ),
    Provider(("openrouter.ai",), ("OPENROUTER_API_KEY",), "/api/v1", states_charges=True),
    Provider(("api.groq.com",), ("GROQ_API_KEY",), "/openai/v1"),
    Provider(("api.mistral.ai",), ("MISTRAL_API_KEY",)),
    Provider(("api.deepseek.com",), ("DEEPSEEK_API_KEY",), ""),
    Provider(("api.x.ai",), ("XAI_API_KEY",)),
    Provider(("api.together.xyz",), ("TOGETHER_API_KEY",)),
    Provider(("api.fireworks.ai",), ("FIREWORKS_API_KEY",), "/inference/v1"),
    Provider(("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    Provider(("api.z.ai",), ("ZAI_API_KEY",), "/api/paas/v4"),
)

# A variable that holds an address, and the one whose key is meant for that address.
_PAIRED_VARIABLES = {
    "OPENAI_BASE_URL": "OPENAI_API_KEY",
    "AZURE_OPENAI_ENDPOINT": "AZURE_OPENAI_API_KEY",
    "ANTHROPIC_BASE_URL": "ANTHROPIC_API_KEY",
}
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_ROUTE = re.compile(r"/(chat/completions|responses|messages|embeddings)$")
_DATED_VERSION = re.compile(r"\d{4}-\d\d-\d\d")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan")


class Address(NamedTuple):
    base_url: str
    api_key: str | None
    headers: dict[str, str]  # from the environment, like the key
    key_variable: str | None  # where a key should be, if this provider is known to need one


def locate(
    base_url: str | None,
    api_key: str | None,
    *,
    api: str = "chat",
    model: str = "",
    query: Mapping[str, Any] | None = None,
) -> Address:
    """Complete an address. A key from the environment goes only where it belongs."""
    parts = _split(base_url or _default_url(api))
    provider = provider_at(parts.geturl())
    variables = [*provider.variables] if provider else []
    for url_variable, key_variable in _PAIRED_VARIABLES.items():
        if _is_same_address(parts, os.environ.get(url_variable, "")):
            variables.append(key_variable)
    if api_key is None:
        api_key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
    headers = {}
    if "OPENAI_API_KEY" in variables:
        headers = {name: os.environ.get(each, "") for name, each in _OPENAI_HEADERS.items()}

    path = parts.path
    if provider is AZURE:
        version = {**dict(parse_qsl(parts.query)), **(query or {})}.get("api-version", "")
        path = _azure_path(path, api, model, is_dated=bool(_DATED_VERSION.match(str(version))))
    elif provider:
        path = path or provider.path
    if api == "anthropic" and not path.endswith("/v1"):  # its SDK takes the address without
        path += "/v1"
    needed = provider.variables[0] if provider else None
    return Address(parts._replace(path=path).geturl(), api_key and api_key.strip(), headers, needed)


def provider_at(url: str) -> Provider | None:
    """Only over TLS, since its key is then sent unasked."""
    parts = urlsplit(url)
    if parts.scheme != "https":
        return None
    host = f".{parts.hostname}"
    return next((p for p in PROVIDERS if any(host.endswith(f".{h}") for h in p.hosts)), None)


def is_private(url: str) -> bool:
    """Whether an address is on this computer or its own network."""
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def _default_url(api: str) -> str:
    env = os.environ.get
    if api == "anthropic":
        return env("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
    azure = None if env("OPENAI_API_KEY") else env("AZURE_OPENAI_ENDPOINT")
    return env("OPENAI_BASE_URL") or azure or "https://api.openai.com"


def _split(url: str) -> SplitResult:
    parts = urlsplit(str(url).strip())
    if parts.scheme not in DEFAULT_PORTS or not parts.hostname or parts.username:
        raise ValueError(
            "`base_url` must look like https://host/v1, with no user name in it. "
            "Give a key as `api_key=`, or other credentials in `extra_headers=`."
        )
    return parts._replace(path=_ROUTE.sub("", parts.path.rstrip("/")))


def _is_same_address(parts: SplitResult, url: str) -> bool:
    """The path counts too: one gateway may pass each of its paths on to another provider."""

    def identity(each: SplitResult) -> tuple[object, ...]:
        port = each.port or DEFAULT_PORTS[each.scheme]
        return each.scheme, each.hostname, port, each.path.removesuffix("/v1")

    try:
        return identity(parts) == identity(_split(url))
    except ValueError:
        return False


def _azure_path(path: str, api: str, model: str, *, is_dated: bool) -> str:
    """A dated `api-version` belongs with the older paths, and is refused under /openai/v1."""
    if api == "anthropic":
        return path or "/anthropic"
    root = path.removesuffix("/openai/v1").removesuffix("/openai")
    if root and not re.fullmatch(r"/api/projects/[^/]+", root):
        return path
    if not is_dated:
        return f"{root}/openai/v1"
    if api == "responses":
        return f"{root}/openai"
    return f"{root}/openai/deployments/{quote(model, safe='')}"


def proxy_for(url: str) -> str | None:
    """The proxy that the openai SDK would take, except that this computer is reached directly."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or parts.hostname in _LOOPBACK:
        return None
    if any(_exempts(entry.strip().lower(), parts) for entry in proxies.get("no", "").split(",")):
        return None
    if not getproxies_environment() and proxy_bypass(parts.hostname or ""):  # the system's settings
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if (scheme := proxy.partition("://")[0].lower()) not in DEFAULT_PORTS:
        raise Fatal(f"A {scheme} proxy needs an SDK's client. Pass one as `client=`.")
    return proxy


def _exempts(entry: str, url: SplitResult) -> bool:
    """Whether an entry of NO_PROXY covers an address."""
    host = url.hostname or ""
    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        pass
    try:
        pattern = urlsplit(entry if "://" in entry else f"all://{entry}")
        port = pattern.port
    except ValueError:
        return False
    own_port = url.port or DEFAULT_PORTS[url.scheme]
    if pattern.scheme not in ("all", url.scheme) or port not in (None, own_port):
        return False
    name = pattern.hostname or ""
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or ("://" not in entry and bool(name) and host.endswith(f".{name}"))
