"""`dxonnx merge`."""

from typing import Any

import click

from dxonnx.cli import options, results


@click.command("merge", short_help="Join the shards of a run.")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder of the joined run.")
@options.together(options.overwrite, options.junit, options.as_json, options.gates)
def command(as_json: bool, **given: Any) -> int:
    """Join all the runs of --shard 1/N to N/N into one, and judge its gates."""
    from dxonnx.api.merge import merge

    return results.show_run(merge(**given), as_json)
