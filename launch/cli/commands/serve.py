"""fedrig serve"""

from typing import Any

import click

from fedrig.errors import BadInput


@click.command()
@click.argument("run", metavar="RUN")
@click.option("--listen", default="127.0.0.1:7400", show_default=True, metavar="HOST:PORT")
@click.option("--mlsocket", is_flag=True, help="Speak mlsocket's format, which is not encrypted.")
@click.option("--edge", metavar="NAME", help="Use this edge's or site's personalised model.")
def command(run: str, listen: str, mlsocket: bool, edge: str | None) -> None:
    """Keep answering predictions, until Ctrl-C."""
    from fedrig.launch.api.inference import TrainedModel
    from fedrig.node.engine.tf_setup import import_tensorflow
    from fedrig.protocols.wire.connection import Address

    address, model = Address.read(listen), TrainedModel.of(run, edge)
    import_tensorflow()

    from fedrig.node.engine.export import build_net
    from fedrig.node.serving import server
    from fedrig.node.serving.model import ServedModel
    from fedrig.protocols.aio import quick_loop
    from fedrig.protocols.messages.inference import Welcome

    def announce(address: Any, code: str | None) -> None:
        columns = ", ".join(column.name for column in model.encoding.columns)
        client = (
            f"fedrig.Client, with the code {code}" if code else "mlsocket clients, in plaintext"
        )
        click.echo(f"Serving on {address} for {client}")
        click.echo(f"Columns: {columns}\nClasses: {', '.join(model.encoding.classes)}")

    net, column_group = (
        build_net(model.settings, model.encoding, model.file),
        model.column_group or 0,
    )
    served = ServedModel(net, model.encoding, net.weights(), column_group)
    welcome = Welcome(encoding=model.encoding.model_dump_json(), column_group=column_group)
    try:
        quick_loop().run_until_complete(
            server.serve_forever(served, welcome, address, mlsocket, announce)
        )
    except OSError as error:
        raise BadInput(
            f"Cannot listen on {address}: {error.strerror}. Choose another --listen."
        ) from None
