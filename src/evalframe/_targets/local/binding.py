"""A script that stands in for `llama-server`, for the flags that evalframe passes to it."""

import argparse
import threading
from pathlib import Path


def main() -> None:
    import xllamacpp

    parser = argparse.ArgumentParser()
    for flag in ("--model", "--alias", "--host", "--chat-template-file"):
        parser.add_argument(flag)
    for flag in ("--port", "--ctx-size", "--threads", "--parallel", "--batch-size", "--cache-ram"):
        parser.add_argument(flag, type=int)
    for flag in ("--jinja", "--no-cache-prompt", "--no-context-shift"):
        parser.add_argument(flag, action="store_true")
    flags = parser.parse_args()

    params = xllamacpp.CommonParams()
    params.model.path = flags.model
    params.model_alias = {flags.alias}
    params.hostnames = [flags.host]
    params.port = flags.port
    params.n_ctx = flags.ctx_size
    params.n_parallel = flags.parallel
    params.n_batch = flags.batch_size
    params.cache_ram_mib = flags.cache_ram
    params.cache_prompt = not flags.no_cache_prompt
    params.ctx_shift = not flags.no_context_shift
    params.use_jinja = flags.jinja
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = flags.threads
    if flags.chat_template_file:
        params.chat_template = Path(flags.chat_template_file).read_text(encoding="utf-8")
    _server = xllamacpp.Server(params)  # it serves for as long as it is referred to
    threading.Event().wait()


if __name__ == "__main__":
    main()
