"""Find the equations behind a file of measurements."""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from skodesr._commands.asking import estimate, invert, show
from skodesr._commands.discovering import discover
from skodesr._commands.flags import make_parser
from skodesr._commands.predicting import predict
from skodesr._commands.using import export, models, simulate

__all__ = ["main"]

# Messages name the library's parameters, which here are flags.
_PARAMETER = re.compile(
    r"\b(time|run|variable|value|columns|where|names|sheet|decimal|encoding"
    r"|order|inputs|conserve|known|noise|sigma|hidden|starts|group|standard|censored|observe|lags)="
)


def _line(message: object) -> str:
    text = " ".join(str(message).split()).replace(
        "dayfirst=True or dayfirst=False", "--dayfirst or --no-dayfirst"
    )
    return re.sub(r" ([.,] |[.,]$| )", r"\1", _PARAMETER.sub(r"--\1 ", text))


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # a name or "R²" must not fail on a narrow terminal encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    args.warned = []

    def note(message: object, *_: Any, **__: Any) -> None:
        args.warned.append(_line(message))
        print(f"warning: {args.warned[-1]}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = note
        try:
            commands = {"simulate": simulate, "predict": predict, "export": export, "models": models}
            commands |= {"estimate": estimate, "invert": invert, "show": show}
            commands.get(args.command, discover)(args)
        except OSError as error:
            parser.exit(
                1, f"error: {f'{error.filename}: {error.strerror}.' if error.filename else _line(error)}\n"
            )
        except (ValueError, TypeError, ImportError) as error:
            parser.exit(1, f"error: {_line(error)}\n")
        except KeyboardInterrupt:
            parser.exit(130, "Interrupted.\n")
