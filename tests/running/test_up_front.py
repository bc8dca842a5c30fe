from typing import Never

import pytest
from agent_framework import WorkflowBuilder, WorkflowContext, executor

import evalframe as ef
from tests.support.quick import only, run


@executor
async def writer(text: str, ctx: WorkflowContext[Never, str]):
    await ctx.yield_output(text)


def build():
    return WorkflowBuilder(start_executor=writer).build()


def test_a_misspelt_executor_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'writer'"):
        run(ef.workflow(build), metrics=[ef.metric(ef.metrics.contains("q"), executor="writter")])


def test_a_bare_factory_is_pointed_to_its_wrapper():
    with pytest.warns(UserWarning, match="No trial"):
        assert "ef.workflow" in only(run(build).trials).error
