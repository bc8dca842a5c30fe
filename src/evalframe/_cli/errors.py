"""How a command ends when it can't do its job."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

import evalframe as ef

INTERRUPTED = 130  # what a shell reports for Ctrl-C


@contextmanager
def as_messages() -> Iterator[None]:
    """Print an error that the user can mend as a message. A bug keeps its traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except (ef.RunStopped, ImportError, OSError, ValueError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    typer.echo(f"Warning: {message}", err=True)
