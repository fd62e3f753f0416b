"""The licence notes for files that state none."""

from sgan_lightning.models.foreign import unstated

NVIDIA = unstated("NVIDIA's code", "for non-commercial use only")
ROSINALITY = unstated("rosinality's code", "for non-commercial use only where they derive from NVIDIA's")
