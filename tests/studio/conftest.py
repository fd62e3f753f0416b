from projection.stand_in import no_vgg  # noqa: F401
