"""`nearkin compile`."""

from typing import Annotated

from typer import Argument, Option

from nearkin.cli.options import say


def compile(
    metrics: Annotated[
        list[str] | None,
        Argument(metavar="[METRIC]...", help="Names, or `function` for your own. By default, all."),
    ] = None,
    every_cpu: Annotated[
        bool, Option("--every-cpu", help="For other instruction sets too, not only this one's.")
    ] = False,
) -> None:
    """Compile now what searches by these metrics would compile on first use.

    The code goes to NEARKIN_CACHE_DIR, or else to the user's cache folder.

    Example: nearkin compile jaccard canberra
    """
    from nearkin.kernels.runtime.store import cache_folder
    from nearkin.precompile import ANY_FUNCTION, precompile, release_targets
    from nearkin.search import METRICS, find_spec

    asked = metrics or [*METRICS, ANY_FUNCTION]
    names = [name if name == ANY_FUNCTION else find_spec(name).name for name in asked]
    cache_folder().mkdir(parents=True, exist_ok=True)  # fail now, and not after compiling
    say("Compiling. That can take a minute or two.")
    count = precompile(names, release_targets() if every_cpu else ())
    print(f"{count} kernels are ready. Those that were not installed are in {cache_folder()}.")
