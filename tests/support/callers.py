"""Each way in which evalframe can reach a chat endpoint, at an address that the test gives."""

import openai
from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

import evalframe as ef

# Without TLS, whose certificates are slow to load, and without the machine's proxies.
_PLAIN = {"verify": False, "trust_env": False}


def async_sdk(url, key):
    http = openai.DefaultAsyncHttpxClient(**_PLAIN)
    return openai.AsyncOpenAI(base_url=url, api_key=key, http_client=http)


def sync_sdk(url, key):
    return openai.OpenAI(base_url=url, api_key=key, http_client=openai.DefaultHttpxClient(**_PLAIN))


def caller(way, url, *, model=None, key="key-for-tests"):
    """`way` is direct, async, sync or agent, and ends in "-whole" for replies with no stream."""
    kind, _, whole = way.partition("-")
    model = model or way
    if kind == "agent":
        client = OpenAIChatCompletionClient(model=model, async_client=async_sdk(url, key))
        return ef.agent(Agent(client, "Be brief.", name=model), stream=not whole)
    if kind == "direct":
        return ef.chat(model, base_url=url, api_key=key, stream=not whole)
    sdk = {"async": async_sdk, "sync": sync_sdk}[kind](url, key)
    return ef.chat(model, client=sdk, stream=not whole)
