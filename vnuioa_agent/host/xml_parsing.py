"""Parsing libvirt's XML, whose metadata any program may have written."""

import contextlib
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.parsers import expat

from vnuioa_agent.model.errors import Refused, one_line


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Raise Refused for whatever a bad document or a bad value in it raises. OSError passes."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise Refused(f"libvirt's record of it is damaged: {one_line(error, 80)}") from None


def parse(xml: str | bytes) -> ElementTree.Element:
    """Return a document's root. Like libvirt, accept undeclared prefixes and odd namespaces."""
    try:
        return ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return _parse_leniently(xml)


def _parse_leniently(xml: str | bytes) -> ElementTree.Element:
    """expat checks namespaces only when it resolves them, so they are resolved here."""
    builder = ElementTree.TreeBuilder()
    opened: list[tuple[str, dict[str, str]]] = [("", {})]

    def start(name: str, attributes: dict[str, str]) -> None:
        namespaces = dict(opened[-1][1])
        for key in [key for key in attributes if key.partition(":")[0] == "xmlns"]:
            namespaces[key.partition(":")[2]] = attributes.pop(key)
        prefix, _, local = name.rpartition(":")
        tag = f"{{{namespaces[prefix]}}}{local}" if namespaces.get(prefix) else name
        opened.append((tag, namespaces))
        builder.start(tag, attributes)

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _name: builder.end(opened.pop()[0])
    parser.CharacterDataHandler = builder.data
    parser.Parse(xml, True)
    return builder.close()
