"""`sparkish worker`: runs a worker of a standalone cluster."""

import os
import socket

import click

from sparkish.settings.setting import make_size_parser

# By default, this much memory is left for the operating system and other processes.
_RESERVED_MEMORY_BYTES = 1 << 30


@click.command()
@click.argument("master_url")
@click.option("--cores", type=click.IntRange(1), help="Cores to offer.  [default: all]")
@click.option(
    "--memory",
    type=make_size_parser("m"),
    metavar="SIZE",
    help="Memory to offer, such as 8g.  [default: all but 1g]",
)
@click.option("--rack", help="The rack or zone, for locality.")
@click.option("--name", default=socket.gethostname, help="The host, for locality.  [default: the host name]")
def worker(master_url: str, cores: int | None, memory: int | None, rack: str | None, name: str) -> None:
    """Offer this machine to the standalone master at spark://HOST:PORT."""
    from sparkish.cli.daemon import run_daemon
    from sparkish.util.process import get_usable_cores, get_usable_memory

    async def import_and_run_worker() -> None:
        from sparkish.standalone.protocol import WorkerHello
        from sparkish.standalone.worker import run_worker

        offered_bytes = memory or max(_RESERVED_MEMORY_BYTES, get_usable_memory() - _RESERVED_MEMORY_BYTES)
        hello = WorkerHello(
            worker_id=os.urandom(8).hex(),
            host=name,
            rack=rack,
            cores=cores or get_usable_cores(),
            memory=offered_bytes,
            grants=[],
        )
        await run_worker(master_url, hello)

    run_daemon(import_and_run_worker())
