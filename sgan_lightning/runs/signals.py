from sgan_lightning.callbacks.stop import StopRequest as StopRequest
