from dxonnx.session import Session, Sources


def load(models, seeds, config, on_event):
    return Session.open(Sources(models, seeds), config, on_event)
