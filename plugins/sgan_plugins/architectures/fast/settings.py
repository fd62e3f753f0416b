"""Widths that follow the resolution."""

from typing import Annotated, TypeAlias

from pydantic import PositiveInt

from sgan_lightning.interfaces import Derived, ImageSpec


def widest(spec: ImageSpec) -> int:
    return min(max(4 * spec.resolution, 128), 512)


ChannelBase: TypeAlias = Annotated[PositiveInt, Derived(lambda spec, batch: 16 * max(spec.resolution, 32))]
ChannelMax: TypeAlias = Annotated[PositiveInt, Derived(lambda spec, batch: widest(spec))]
