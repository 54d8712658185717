"""fedrig serve"""

from typing import Any

import click

from fedrig.protocols.errors import BadInput


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--listen", default="127.0.0.1:7400", show_default=True, metavar="HOST:PORT")
@click.option("--mlsocket", is_flag=True, help="Speak mlsocket's format, which is not encrypted.")
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
def command(run: str, listen: str, mlsocket: bool, edge: str | None) -> None:
    """Keep answering predictions, until Ctrl-C."""
    from fedrig.launch.trained import Trained
    from fedrig.node.engine.process import import_tensorflow
    from fedrig.protocols.wire.connection import Address

    address, model = Address.read(listen), Trained.of(run, edge)
    import_tensorflow()

    from fedrig.node import serving, standing
    from fedrig.protocols.loops import quick_loop
    from fedrig.protocols.questions import Welcome

    def announce(address: Any, code: str | None) -> None:
        columns = ", ".join(column.name for column in model.encoding.columns)
        client = (
            f"fedrig.Client, with the code {code}" if code else "mlsocket clients, in plaintext"
        )
        click.echo(f"Serving on {address} for {client}")
        click.echo(f"Columns: {columns}\nClasses: {', '.join(model.encoding.classes)}")

    net, view = serving.net_with(model.settings, model.encoding, model.file), model.view or 0
    answerer = serving.Answerer(net, model.encoding, net.weights(), view)
    welcome = Welcome(encoding=model.encoding.model_dump_json(), view=view)
    try:
        quick_loop().run_until_complete(
            standing.stand(answerer, welcome, address, mlsocket, announce)
        )
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {address}: {error.strerror}. Choose another --listen."
        ) from None
