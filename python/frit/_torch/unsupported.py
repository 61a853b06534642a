"""How frit's own trace hands a graph over to AOTAutograd."""


class Unsupported(Exception):
    """Its message completes "AOTAutograd traced a graph, since ..."."""


def supported(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)
