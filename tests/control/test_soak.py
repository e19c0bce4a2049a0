from tests.support.soak import Soak


def test_over_a_month_nothing_grows_beyond_its_retention(tmp_path, monkeypatch):
    monkeypatch.setattr("autoscaler.control.ledger.EVENTS_KEPT", 500)
    for name, value in {"MOST_SPANS": 25, "_EXACT_SPANS": 10, "_HOURLY_SPANS": 10}.items():
        monkeypatch.setattr(f"autoscaler.control.costs.{name}", value)
    soak = Soak(tmp_path / "ledger.db", interval=600)
    soak.run_days(10)
    objects, size, launched = soak.objects(), soak.ledger_bytes(), soak.launched
    soak.run_days(20)
    assert soak.launched > launched + 1000
    assert soak.objects() < objects * 1.1
    assert soak.ledger_bytes() < size * 1.2
    assert len(soak.world.ledger.events(10_000)) == 500
