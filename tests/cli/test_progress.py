from types import SimpleNamespace

from sgan_lightning import console


def test_redirected_progress_has_units_and_updates(monkeypatch, capsys):
    clock = iter([0, 1, 20, 21])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with console.progress("Projecting", 2000, "steps") as advance:
        for _ in range(4):
            advance(500)
    assert capsys.readouterr().err.splitlines() == [
        "Projecting: 0 of 2,000 steps",
        "Projecting: 1,000 of 2,000 steps, about 0:00:20 left",
    ]
