import inspect

_MARKS = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "="}


def parameters_of(value):
    """As words: `a`, `*rest`, `**more` and `=keyword`, with `?` after those that have a default. None if unknown."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [f"{_MARKS.get(p.kind.name, '')}{p.name}{'' if p.default is p.empty else '?'}" for p in parameters]
