"""HTML as a tree, so that whatever is text is escaped when the page is written."""

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """Text comes before any child. `class_` stands for class."""
    element = Element(name, {key.rstrip("_"): str(value) for key, value in attributes.items()})
    element.text = "".join(part for part in content if isinstance(part, str))
    element.extend(part for part in content if not isinstance(part, str))
    return element
