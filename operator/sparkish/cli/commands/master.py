"""`sparkish master`: runs a standalone cluster's master."""

import click


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=7077, show_default=True, type=click.IntRange(0, 65535))
def master(host: str, port: int) -> None:
    """Run the master of a standalone cluster."""
    from sparkish.cli.daemon import run_daemon

    async def import_and_run_master() -> None:
        from sparkish.standalone.master import run_master

        await run_master(host, port)

    run_daemon(import_and_run_master())
