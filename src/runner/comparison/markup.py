"""HTML and SVG as a tree, so that no text can become markup."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

Child = Element | str | Iterable["Child"] | None


def tag(name: str, *children: Child, **attributes: object) -> Element:
    """`class_` is class, and `text_anchor` is text-anchor."""
    element = Element(name, {key.rstrip("_").replace("_", "-"): _value(value) for key, value in attributes.items()})
    _append(element, children)
    return element


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _append(parent: Element, child: Child) -> None:
    if isinstance(child, Element):
        parent.append(child)
    elif isinstance(child, str) and len(parent):
        parent[-1].tail = (parent[-1].tail or "") + child
    elif isinstance(child, str):
        parent.text = (parent.text or "") + child
    else:
        for each in child or ():
            _append(parent, each)
